story: >
  UPDATE is narrowed to the columns of the claim, and finishing sets one more.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued', finished_at timestamptz);
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
change: |
  revoke update on tasks from worker;
  grant update (status) on tasks to worker;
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
expect: {state: blind, pending: 2, hidden: 2, cause: privilege_missing, stage: write, loud: true, mentions: [finished_at]}
