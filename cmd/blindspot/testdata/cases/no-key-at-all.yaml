story: >
  The table has no key, and two of its rows are alike.
setup: |
  create role runner login;
  create table public.tasks (team text, status text not null default 'new');
  grant select, update on public.tasks to runner;
  insert into public.tasks (team) values ('red'), ('red'), (null), ('blue');
change: |
  alter table public.tasks enable row level security;
  create policy red_only on public.tasks using (team = 'red');
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select 1 from public.tasks where status = 'new' for update skip locked
expect:
  state: partial
  pending: 4
  hidden: 2
  cause: policy_filter
  command: select
  mentions: [red_only]
