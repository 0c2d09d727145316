story: >
  Invoice numbers repeat among tenants. One tenant's invoice is hidden, while the other's of the same number is
  not.
setup: |
  create role worker login;
  create table tasks (id int primary key, tenant text not null, status text not null default 'queued', invoice int default 7);
  insert into tasks (id, tenant) values (1, 'a'), (2, 'b');
  grant select, update, delete on tasks to worker;
  create table invoices (id int, tenant text, primary key (tenant, id));
  insert into invoices values (7, 'a'), (7, 'b');
  alter table tasks add foreign key (tenant, invoice) references invoices (tenant, id);
  grant select on invoices to worker;
  alter table invoices enable row level security;
  create policy billing on invoices for select to worker using (true);
change: |
  alter policy billing on invoices using (tenant = 'a');
queue:
  table: public.tasks
  pending: status = 'queued'
  needs: [invoices]
  worker: {role: worker}
poll: |
  select t.id from tasks t join invoices i on (i.tenant, i.id) = (t.tenant, t.invoice)
expect: {state: partial, pending: 2, hidden: 1, cause: policy_filter, stage: needs, mentions: [billing, invoices], changed: billing}
