story: >
  A hardening script revokes EXECUTE from PUBLIC on every function.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
  create function public.allowed(team text) returns boolean language plpgsql as $$ begin return true; end $$;
  alter table public.tasks enable row level security;
  create policy by_helper on public.tasks using (public.allowed(team));
change: |
  revoke execute on function public.allowed from public;
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: privilege_missing
  command: select
  mentions: [public.allowed]
  loud: true
