story: >
  The policies fail on a queued job and pass on the row that the claim writes, whose lock holds a name that only
  the worker knows.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued', locked_by text);
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  alter table tasks enable row level security;
  create policy reads on tasks for select to worker using (true);
  create policy writes on tasks for update to worker using (true);
  create policy removes on tasks for delete to worker using (true);
change: |
  alter policy removes on tasks using (status = 'running');
  alter policy writes on tasks with check (status = 'running');
queue:
  table: public.tasks
  pending: status = 'queued'
  claim: [update, delete]
  writes: status = 'running', locked_by = ?
  worker: {role: worker}
poll: |
  update tasks set status = 'running', locked_by = 'w1' where status = 'queued';
  delete from tasks where status = 'running' returning id
expect: {state: working, pending: 2, hidden: 0}
