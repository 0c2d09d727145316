story: >
  Another overload loses its grant and its owner's rights. The worker calls the one that the config names, which
  sets the flag that the policy asks for.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued');
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  alter table tasks enable row level security;
  create policy flagged on tasks to worker using (current_setting('app.relay', true) = 'on');
  create function take() returns setof tasks language sql set app.relay = 'on' as $$
    update tasks set status = 'running' where id in (select id from tasks where status = 'queued' for update skip locked) returning * $$;
  create function take(n int) returns setof tasks language sql security definer set search_path = public as $$
    update tasks set status = 'running' where id in (select id from tasks where status = 'queued' for update skip locked) returning * $$;
change: |
  revoke execute on function take(int) from public;
  alter function take(int) security invoker;
queue:
  table: public.tasks
  pending: status = 'queued'
  claim_function: take()
  worker: {role: worker}
poll: |
  select id from take()
expect: {state: working, pending: 2, hidden: 0}
