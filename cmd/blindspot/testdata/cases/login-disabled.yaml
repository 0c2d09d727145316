story: >
  A sweep of dormant accounts takes LOGIN away from the nightly worker. Its grants and policy are
  intact, so anything that only switches to its role still sees every job.
setup: |
  create role night_shift login;
  create table public.nightly_jobs (
    id bigint generated always as identity primary key,
    status text not null default 'pending');
  grant select, update on public.nightly_jobs to night_shift;
  alter table public.nightly_jobs enable row level security;
  create policy night_shift_all on public.nightly_jobs to night_shift using (true);
  insert into public.nightly_jobs (status) values ('pending'), ('pending'), ('done');
change: |
  alter role night_shift nologin;
queue:
  table: public.nightly_jobs
  pending: status = 'pending'
  claim: update
  worker: {role: night_shift}
poll: select id from public.nightly_jobs where status = 'pending' for update skip locked
expect:
  state: blind
  pending: 2
  hidden: 2
  cause: login_failed
  mentions: []
  loud: true
  changed: lost LOGIN
