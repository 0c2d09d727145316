story: >
  The worker's own query joins a table of open teams, and that one is locked down.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
  create table public.teams (name text primary key);
  insert into public.teams values ('red');
  grant select on public.teams to runner;
change: |
  alter table public.teams enable row level security;
queue:
  table: public.tasks
  pending: status = 'new' and exists (select from teams where name = tasks.team)
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' and team in (select name from teams) for update skip locked
expect:
  state: blind
  pending: 2
  hidden: 2
  cause: no_policy
  command: select
  mentions: [public.teams]
