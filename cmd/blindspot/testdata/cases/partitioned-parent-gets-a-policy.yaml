story: >
  A policy on the partitioned parent covers one team. The same numbers recur in each partition.
setup: |
  create role runner login;
  create table public.tasks (id int, team text, status text not null default 'new', primary key (team, id)) partition by list (team);
  create table public.tasks_red partition of public.tasks for values in ('red');
  create table public.tasks_rest partition of public.tasks default;
  grant select, update on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (1, 'blue');
change: |
  alter table public.tasks enable row level security;
  create policy read_all on public.tasks for select using (true);
  create policy claim_red on public.tasks for update using (team = 'red');
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: partial
  pending: 3
  hidden: 1
  cause: policy_filter
  command: update
  mentions: [claim_red]
