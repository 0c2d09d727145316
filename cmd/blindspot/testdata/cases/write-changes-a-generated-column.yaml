story: >
  The new policy reads a generated column, which the last write turns false.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued',
    finished_at timestamptz, live boolean generated always as (finished_at is null) stored);
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  alter table tasks enable row level security;
  create policy reads on tasks for select to worker using (true);
  create policy writes on tasks for update to worker using (true);
change: |
  alter policy writes on tasks with check (live);
queue:
  table: public.tasks
  pending: status = 'queued'
  writes:
    - status = 'running'
    - status = 'done', finished_at = now()
  worker: {role: worker}
poll: |
  update tasks set status = 'running' where status = 'queued';
  update tasks set status = 'done', finished_at = now() where status = 'running' returning id
expect: {state: blind, pending: 2, hidden: 2, cause: check_failed, stage: write, loud: true, mentions: [writes]}
