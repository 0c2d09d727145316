story: >
  The worker never sets its own scope; a role default does it at login. Someone undoing a timeout
  experiment runs RESET ALL on the role, and every new connection starts without the scope.
setup: |
  create role archiver login;
  alter role archiver set access.scope = 'fleet';
  alter role archiver set statement_timeout = '45s';
  create table public.archive_jobs (
    id bigint generated always as identity primary key,
    team text not null,
    status text not null default 'pending');
  grant select, update on public.archive_jobs to archiver;
  alter table public.archive_jobs enable row level security;
  create policy scope_check on public.archive_jobs
    using (current_setting('access.scope', true) in ('fleet', team));
  insert into public.archive_jobs (team) values ('red'), ('blue'), ('blue');
change: |
  alter role archiver reset all;
queue:
  table: public.archive_jobs
  pending: status = 'pending'
  claim: update
  worker: {role: archiver}
poll: select id from public.archive_jobs where status = 'pending' for update skip locked
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: policy_filter
  command: select
  mentions: [scope_check, access.scope]
  changed: access.scope for archiver was reset
