story: >
  A restrictive policy for everyone asks a helper, and a table, about a user that the worker never sets.
  It binds the watcher too, whose exception works only with the right to use both.
setup: |
  create role worker login;
  create table tasks (id int primary key, org text not null default 'a', status text not null default 'queued');
  insert into tasks (id) values (1), (2);
  grant select, update on tasks to worker;
  alter table tasks enable row level security;
  create policy worker_all on tasks to worker using (true);
change: |
  create table members (login text, org text);
  create table orgs as select 'a' as name;
  grant select on orgs to worker;
  create function is_member(o text) returns boolean language sql stable security definer as
  $$ select exists (select from public.members m where m.org = o and m.login = current_setting('app.user', true)) $$;
  revoke all on function is_member from public;
  grant execute on function is_member to worker;
  create policy members_only on tasks as restrictive using (is_member(org) and org in (select name from orgs));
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
  canary_passes: true
  cause: restrictive_policy
  mentions: [members_only, app.user]
