story: >
  The table that the policy looks in gets a policy that reads itself. Every statement fails, the watcher's too.
setup: |
  create role worker login;
  create table tasks (id int primary key, org text not null default 'a', status text not null default 'queued');
  insert into tasks (id) values (1), (2);
  create table members (login text, org text);
  insert into members values ('worker', 'a');
  grant select on members to worker;
  grant select, update on tasks to worker;
  alter table tasks enable row level security;
  create policy by_org on tasks using (org in (select org from members));
change: |
  alter table members enable row level security;
  create policy colleagues on members using (org in (select org from members where login = current_user));
watcher: policy
queue:
  table: public.tasks
  pending: status = 'queued'
  worker: {role: worker}
poll: select id from tasks where status = 'queued' for update skip locked
expect:
  state: blind
  pending: 2
  hidden: 2
  uncounted: true
  loud: true
  canary_passes: true
  cause: policy_error
  mentions: [colleagues, public.members, infinite recursion]
  changed: colleagues
