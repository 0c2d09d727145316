story: >
  A new permissive policy reads its own table. The policy that allows every row does not save the poll.
setup: |
  create role worker login;
  create table tasks (id int primary key, org text not null default 'a', status text not null default 'queued');
  insert into tasks (id) values (1), (2);
  create table members (login text, org text);
  insert into members values ('worker', 'a');
  grant select on members to worker;
  grant select, update on tasks to worker;
  alter table tasks enable row level security;
  create policy worker_all on tasks to worker using (true);
change: |
  create policy siblings on tasks to worker using (org in (select org from tasks where id = 1));
queue:
  table: public.tasks
  pending: status = 'queued'
  worker: {role: worker}
poll: select id from tasks where status = 'queued' for update skip locked
expect:
  state: blind
  pending: 2
  hidden: 2
  loud: true
  cause: policy_error
  mentions: [siblings, infinite recursion]
  innocent: [worker_all, view]
  changed: siblings
