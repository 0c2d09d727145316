story: >
  The policy names a group while the table grants name the worker. A directory sync drops the
  worker from the group, so it keeps its privileges and loses its policy.
setup: |
  create role media_crew;
  create role thumbnailer login in role media_crew;
  create table public.resize_jobs (
    id bigint generated always as identity primary key,
    status text not null default 'new');
  grant select, update on public.resize_jobs to thumbnailer;
  alter table public.resize_jobs enable row level security;
  create policy crew_access on public.resize_jobs to media_crew using (true);
  insert into public.resize_jobs (status) values ('new'), ('new'), ('new'), ('finished');
change: |
  revoke media_crew from thumbnailer;
queue:
  table: public.resize_jobs
  pending: status = 'new'
  claim: update
  worker: {role: thumbnailer}
poll: select id from public.resize_jobs where status = 'new' for update skip locked
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: no_policy
  command: select
  mentions: [resize_jobs]
  changed: thumbnailer in media_crew was revoked
