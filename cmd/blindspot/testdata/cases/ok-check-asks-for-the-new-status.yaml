story: >
  WITH CHECK fails on the row as it stands and passes on the row that the claim writes. With no `writes` it
  cannot be judged, and is no alarm.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null default 'a', status text not null default 'queued');
  insert into tasks (id) values (1), (2);
  grant select, update, delete on tasks to worker;
  alter table tasks enable row level security;
  create policy reads on tasks for select to worker using (true);
  create policy writes on tasks for update to worker using (true);
change: |
  alter policy writes on tasks with check (status in ('running', 'done'));
queue:
  table: public.tasks
  pending: status = 'queued'
  worker: {role: worker}
poll: update tasks set status = 'running' where status = 'queued'; update tasks set status = 'done' where
  status = 'running' returning id
expect: {state: working, pending: 2, hidden: 0, untested: [update]}
