story: >
  The DELETE policy passes a queued job, but the worker deletes a job only after it has marked it as running.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued');
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  alter table tasks enable row level security;
  create policy reads on tasks for select to worker using (true);
  create policy writes on tasks for update to worker using (true);
  create policy removes on tasks for delete to worker using (true);
change: |
  alter policy removes on tasks using (status = 'queued');
queue:
  table: public.tasks
  pending: status = 'queued'
  claim: [update, delete]
  writes: status = 'running'
  worker: {role: worker}
poll: |
  update tasks set status = 'running' where status = 'queued';
  delete from tasks where status = 'running' returning id
expect: {state: blind, pending: 2, hidden: 2, cause: policy_filter, stage: write, command: delete, mentions: [removes]}
