story: >
  An invoker function passed the policy by its own SET clause, which a replacement leaves out.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued');
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  alter table tasks enable row level security;
  create policy flagged on tasks to worker using (current_setting('app.relay', true) = 'on');
  create function take() returns setof tasks language sql set app.relay = 'on' as $$
    update tasks set status = 'running' where id in (select id from tasks where status = 'queued' for update skip locked) returning * $$;
change: |
  alter function take() reset app.relay;
queue:
  table: public.tasks
  pending: status = 'queued'
  claim_function: take
  worker: {role: worker}
poll: |
  select id from take()
expect: {state: blind, pending: 2, hidden: 2, cause: policy_filter, stage: claim, mentions: [flagged, app.relay], changed: take}
