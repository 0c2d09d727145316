story: >
  The worker names its table without a schema, and loses the right to use that schema.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
change: |
  revoke usage on schema public from public;
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
  reads: tasks
poll: select id from tasks where status = 'new' for update skip locked
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: privilege_missing
  command: select
  mentions: [USAGE on schema public]
  loud: true
