story: >
  Tenant scoping is added to the view rather than to the table, with no row security anywhere. The
  worker reads through that view and sets no tenant.
setup: |
  create role signer login;
  create table public.signing_jobs (
    id bigint generated always as identity primary key,
    firm text not null,
    status text not null default 'pending');
  create view public.signing_queue as select id, firm, status from public.signing_jobs;
  grant select, update on public.signing_queue to signer;
  insert into public.signing_jobs (firm, status) values ('elm', 'pending'), ('fir', 'pending'), ('elm', 'signed');
change: |
  create or replace view public.signing_queue with (security_barrier) as
    select id, firm, status from public.signing_jobs where firm = current_setting('desk.firm', true);
queue:
  table: public.signing_jobs
  reads: public.signing_queue
  pending: status = 'pending'
  claim: update
  worker: {role: signer}
poll: update public.signing_queue set status = 'signing' where status = 'pending' returning id
expect:
  state: blind
  pending: 2
  hidden: 2
  cause: view_filter
  command: select
  mentions: [signing_queue]
  changed: signing_queue was replaced
