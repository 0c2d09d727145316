story: >
  A restore gives the function to a role whose policy passes one tenant.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued');
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  create role fn_owner;
  create role restorer;
  alter table tasks enable row level security;
  grant select, update on tasks to fn_owner, restorer;
  create policy owner_all on tasks to fn_owner using (true);
  create policy one_tenant on tasks to restorer using (tenant = 'a');
  create function take() returns setof tasks language sql security definer set search_path = public as $$
    update tasks set status = 'running' where id in (select id from tasks where status = 'queued' for update skip locked) returning * $$;
  alter function take() owner to fn_owner;
change: |
  alter function take() owner to restorer;
queue:
  table: public.tasks
  pending: status = 'queued'
  claim_function: take
  worker: {role: worker}
poll: |
  select id from take()
expect: {state: partial, pending: 2, hidden: 1, cause: policy_filter, stage: claim, mentions: [restorer, one_tenant], changed: restorer}
