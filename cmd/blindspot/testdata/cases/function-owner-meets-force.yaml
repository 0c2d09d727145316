story: >
  The function's owner also owns the table, and so needed no policy until row-level security was forced.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued');
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  create role fn_owner;
  alter table tasks enable row level security;
  alter table tasks owner to fn_owner;
  create function take() returns setof tasks language sql security definer set search_path = public as $$
    update tasks set status = 'running' where id in (select id from tasks where status = 'queued' for update skip locked) returning * $$;
  alter function take() owner to fn_owner;
change: |
  alter table tasks force row level security;
queue:
  table: public.tasks
  pending: status = 'queued'
  claim_function: take
  worker: {role: worker}
poll: |
  select id from take()
expect: {state: blind, pending: 2, hidden: 2, cause: no_policy, stage: claim, mentions: [fn_owner], changed: forced}
