story: >
  WITH CHECK asks for a value that only the worker knows, so it cannot be judged.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued', locked_by text);
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  alter table tasks enable row level security;
  create policy reads on tasks for select to worker using (true);
  create policy writes on tasks for update to worker using (true);
change: |
  alter policy writes on tasks with check (locked_by like 'w%');
queue:
  table: public.tasks
  pending: status = 'queued'
  writes: status = 'running', locked_by = ?
  worker: {role: worker}
poll: |
  update tasks set status = 'running', locked_by = 'w1' where status = 'queued' returning id
expect: {state: working, pending: 2, hidden: 0, untested: [update]}
