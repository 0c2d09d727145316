story: >
  One migration brings a restrictive read policy, a narrow update policy and a restrictive one.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
change: |
  alter table public.tasks enable row level security;
  create policy reads on public.tasks for select using (true);
  create policy not_blue on public.tasks as restrictive for select using (team <> 'blue');
  create policy low_ids on public.tasks for update using (id < 3);
  create policy not_first on public.tasks as restrictive for update using (id > 1);
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: partial
  pending: 3
  hidden: 2
  cause: restrictive_policy
  command: select
  mentions: [not_blue]
