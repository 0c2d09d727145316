story: >
  The function is replaced without SECURITY DEFINER, so the worker's own policy, for one tenant, now applies.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued');
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  create role fn_owner;
  alter table tasks enable row level security;
  alter table tasks owner to fn_owner;
  create policy one_tenant on tasks to worker using (tenant = 'a');
  create function take() returns setof tasks language sql security definer set search_path = public as $$
    update tasks set status = 'running' where id in (select id from tasks where status = 'queued' for update skip locked) returning * $$;
  alter function take() owner to fn_owner;
change: |
  alter function take() security invoker;
queue:
  table: public.tasks
  pending: status = 'queued'
  claim_function: take
  worker: {role: worker}
poll: |
  select id from take()
expect: {state: partial, pending: 2, hidden: 1, cause: policy_filter, stage: claim, mentions: [one_tenant], changed: take}
