story: >
  A clean-up of grants takes away a table that only the handler uses.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued', args jsonb);
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  update tasks set args = jsonb_build_object('account', id * 10);
  create table accounts (id int primary key, balance int);
  insert into accounts values (10, 0), (20, 0);
  grant select, update on accounts to worker;
change: |
  revoke all on accounts from worker;
queue:
  table: public.tasks
  pending: status = 'queued'
  needs:
    - table: accounts
      where: accounts.id = (tasks.args->>'account')::int
      commands: [select, update]
  worker: {role: worker}
poll: |
  update accounts set balance = 1 from tasks where accounts.id = (tasks.args->>'account')::int returning tasks.id
expect: {state: blind, pending: 2, hidden: 2, cause: privilege_missing, stage: needs, loud: true, mentions: [accounts]}
