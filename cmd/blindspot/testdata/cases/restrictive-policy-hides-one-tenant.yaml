story: >
  A fence meant to keep support staff out of one customer's data is written without a TO clause,
  so it binds the worker too. A second restrictive policy is innocent. The primary key is
  composite, and job numbers repeat across tenants.
setup: |
  create role invoicer login;
  create table public.invoice_jobs (
    tenant_id int not null,
    job_no int not null,
    status text not null default 'open',
    voided boolean not null default false,
    primary key (tenant_id, job_no));
  grant select, update on public.invoice_jobs to invoicer;
  alter table public.invoice_jobs enable row level security;
  create policy invoicer_all on public.invoice_jobs to invoicer using (true);
  create policy skip_voided on public.invoice_jobs as restrictive using (not voided);
  insert into public.invoice_jobs (tenant_id, job_no) values (10, 1), (10, 2), (20, 1), (20, 2), (30, 1);
  insert into public.invoice_jobs values (20, 3, 'closed', true);
change: |
  create policy sensitive_customer_fence on public.invoice_jobs as restrictive using (tenant_id <> 20);
queue:
  table: public.invoice_jobs
  pending: status = 'open'
  claim: update
  worker: {role: invoicer}
poll: select tenant_id, job_no from public.invoice_jobs where status = 'open' for update skip locked
expect:
  state: partial
  pending: 5
  hidden: 2
  cause: restrictive_policy
  command: select
  mentions: [sensitive_customer_fence]
  innocent: [skip_voided]
