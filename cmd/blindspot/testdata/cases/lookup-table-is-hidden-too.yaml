story: >
  The policy asks a function, which reads a table that gets row security of its own.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
  create table public.teams (name text primary key);
  insert into public.teams values ('red'), ('blue');
  grant select on public.teams to runner;
  create function public.known(team text) returns boolean language plpgsql stable as
  $$ begin return exists (select from teams where name = team); end $$;
  alter table public.tasks enable row level security;
  create policy known_teams on public.tasks using (public.known(team));
change: |
  alter table public.teams enable row level security;
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: policy_filter
  command: select
  mentions: [known_teams, public.teams]
  changed: public.teams was turned on
