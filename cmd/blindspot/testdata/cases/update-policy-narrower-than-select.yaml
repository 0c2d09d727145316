story: >
  The UPDATE policy is tightened to the states its author remembered. Fresh jobs flow as before;
  jobs waiting for a retry are readable but can never be claimed.
setup: |
  create role syncer login;
  create table public.sync_jobs (
    id bigint generated always as identity primary key,
    state text not null);
  grant select, update on public.sync_jobs to syncer;
  alter table public.sync_jobs enable row level security;
  create policy syncer_reads on public.sync_jobs for select to syncer using (true);
  create policy syncer_writes on public.sync_jobs for update to syncer using (true) with check (true);
  insert into public.sync_jobs (state) values ('fresh'), ('fresh'), ('fresh'), ('retry'), ('retry'), ('done');
change: |
  alter policy syncer_writes on public.sync_jobs using (state in ('fresh', 'active'));
queue:
  table: public.sync_jobs
  pending: state in ('fresh', 'retry')
  claim: update
  worker: {role: syncer}
poll: update public.sync_jobs set state = 'active' where state in ('fresh', 'retry') returning id
expect:
  state: partial
  pending: 5
  hidden: 2
  cause: policy_filter
  command: update
  mentions: [syncer_writes]
  changed: syncer_writes on public.sync_jobs was changed
