story: >
  One job's account was deleted and another job names none. That is the handler's business, and nothing is
  hidden.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued', args jsonb);
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  update tasks set args = jsonb_build_object('account', id * 10);
  create table accounts (id int primary key, balance int);
  insert into accounts values (10, 0), (20, 0);
  grant select, update on accounts to worker;
  alter table accounts enable row level security;
  create policy solvent on accounts using (balance >= 0);
change: |
  delete from accounts where id = 20;
  insert into tasks (id, tenant, args) values (3, 'a', '{}');
queue:
  table: public.tasks
  pending: status = 'queued'
  needs:
    - table: accounts
      where: accounts.id = (tasks.args->>'account')::int
      commands: [select, update]
  worker: {role: worker}
poll: |
  select id from tasks
expect: {state: working, pending: 3, hidden: 0}
