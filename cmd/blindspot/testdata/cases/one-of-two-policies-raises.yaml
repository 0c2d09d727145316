story: >
  A new restrictive policy casts a column, and its error would quote a job's value.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
  alter table public.tasks enable row level security;
  create policy any_team on public.tasks using (team <> '');
change: |
  create policy low_numbers on public.tasks as restrictive using (team::int < 10);
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: policy_error
  command: select
  mentions: [low_numbers]
  innocent: [any_team, blue, '"red']
  loud: true
