story: >
  A placeholder policy passes nothing, and the queue is empty.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
change: |
  delete from public.tasks;
  alter table public.tasks enable row level security;
  create policy everyone on public.tasks using (true);
  create policy todo on public.tasks as restrictive for update using (false);
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: blind
  pending: 0
  hidden: 0
  cause: restrictive_policy
  command: update
  mentions: [todo]
