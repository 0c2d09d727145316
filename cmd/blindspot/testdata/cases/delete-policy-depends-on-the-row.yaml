story: >
  The worker pops by DELETE, and a new policy protects one team from deletion.
setup: |
  create role runner login;
  create table public.tasks (id int primary key, team text not null, status text not null default 'new');
  grant select, update, delete on public.tasks to runner;
  insert into public.tasks (id, team) values (1, 'red'), (2, 'red'), (3, 'blue');
  alter table public.tasks enable row level security;
  create policy runner_all on public.tasks to runner using (true);
change: |
  create policy keep_blue on public.tasks as restrictive for delete to runner using (team <> 'blue');
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
  claim: [update, delete]
poll: delete from public.tasks where status = 'new' returning id
expect:
  state: partial
  pending: 3
  hidden: 1
  cause: restrictive_policy
  command: delete
  mentions: [keep_blue]
