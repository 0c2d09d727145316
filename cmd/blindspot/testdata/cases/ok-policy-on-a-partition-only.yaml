story: >
  Row security is turned on for a partition. The worker names the parent, where it does not count.
setup: |
  create role runner login;
  create table public.tasks (id int, team text, status text not null default 'new') partition by list (team);
  create table public.tasks_all partition of public.tasks default;
  grant select, update on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red');
change: |
  alter table public.tasks_all enable row level security;
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: working
  pending: 2
  hidden: 0
