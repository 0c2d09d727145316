story: >
  The policy runs on every row that the worker's scan reads, not only on pending ones. One old row makes it
  raise, so every poll fails while each pending job, looked up by key, passes.
setup: |
  create role worker login;
  create type task_state as enum ('queued', 'done');
  create table tasks (id int primary key, status task_state not null, args jsonb not null);
  insert into tasks select g, 'done', '{"org": 1}' from generate_series(1, 5000) g;
  insert into tasks values (5001, 'queued', '{"org": 1}');
  analyze tasks;
  grant select, update on tasks to worker;
  alter table tasks enable row level security;
  create policy by_org on tasks using ((args->>'org')::int = current_setting('app.org')::int);
change: |
  update tasks set args = '{"org": "legacy"}' where id = 1;
queue:
  table: public.tasks
  pending: status = 'queued'
  worker:
    role: worker
    settings: {app.org: '1'}
poll: select id from tasks where status = 'queued' for update skip locked
expect:
  state: blind
  pending: 1
  hidden: 1
  loud: true
  canary_passes: true
  cause: policy_error
  mentions: [by_org]
