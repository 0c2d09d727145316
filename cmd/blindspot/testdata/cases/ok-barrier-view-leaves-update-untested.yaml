story: >
  The view becomes a security barrier, which would lock rows if its claim were tried.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
  create view public.open_tasks as select * from public.tasks where status <> 'done';
  grant select, update on public.open_tasks to runner;
change: |
  alter view public.open_tasks set (security_barrier);
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
  reads: open_tasks
poll: select id from open_tasks where status = 'new' for update skip locked
expect:
  state: working
  pending: 3
  hidden: 0
  untested: [update]
