story: >
  The key is a composite, beside a float that prints inexactly in this database.
setup: |
  create role runner login;
  create type public.pair as (a int, b text);
  create table public.tasks (id public.pair primary key, weight float8 not null unique, status text not null default 'new');
  grant select, update on public.tasks to runner;
  insert into public.tasks values ((1, 'x'), 0.1::float8 + 0.2);
change: |
  alter role runner set extra_float_digits = 0;
  alter database postgres set extra_float_digits = 0;
queue:
  table: public.tasks
  pending: status = 'new'
  worker: {role: runner}
poll: select id from public.tasks where status = 'new' for update skip locked
expect:
  state: working
  pending: 1
  hidden: 0
