story: >
  A policy's helper raises insufficient_privilege itself, with the job's team in the message.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
change: |
  create function public.guard(team text) returns boolean language plpgsql as
  $$ begin raise insufficient_privilege using message = 'no access to team ' || team; end $$;
  alter table public.tasks enable row level security;
  create policy guarded on public.tasks using (public.guard(team));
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
  mentions: [guarded]
  innocent: [no access to team]
  loud: true
