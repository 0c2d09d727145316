story: >
  A default for the role in this database takes precedence over its general one.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
  alter role runner set app.teams = 'red,blue';
  alter table public.tasks enable row level security;
  create policy my_teams on public.tasks using (team = any (string_to_array(current_setting('app.teams', true), ',')));
change: |
  alter role runner in database postgres set app.teams = 'blue';
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: partial
  pending: 3
  hidden: 2
  cause: policy_filter
  command: select
  mentions: [my_teams, app.teams]
  innocent: ["red,blue"]
  changed: app.teams for runner was changed
