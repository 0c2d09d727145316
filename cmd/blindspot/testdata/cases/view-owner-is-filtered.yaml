story: >
  The worker's view is handed to a reporting role. Row security under a view is judged as the
  view's owner, so the reporting role's narrow policy applies and the worker's own does not.
setup: |
  create role refunder login;
  create role analysts;
  create table public.refund_jobs (
    id bigint generated always as identity primary key,
    sandbox boolean not null,
    status text not null default 'pending');
  create view public.open_refunds as
    select id, sandbox, status from public.refund_jobs where status <> 'paid';
  grant select on public.refund_jobs to refunder, analysts;
  grant select on public.open_refunds to refunder;
  alter table public.refund_jobs enable row level security;
  create policy refunder_all on public.refund_jobs to refunder using (true);
  create policy analysts_sandbox_only on public.refund_jobs for select to analysts using (sandbox);
  insert into public.refund_jobs (sandbox) values (true), (false), (false), (false);
change: |
  alter view public.open_refunds owner to analysts;
queue:
  table: public.refund_jobs
  reads: public.open_refunds
  pending: status = 'pending'
  claim: select
  worker: {role: refunder}
poll: select id from public.open_refunds where status = 'pending'
expect:
  state: partial
  pending: 4
  hidden: 3
  cause: policy_filter
  command: select
  mentions: [analysts_sandbox_only]
  changed: from postgres to analysts
