story: >
  The digest builder connects as the table's owner and so never needed a workspace. A hardening
  migration adds FORCE, and the workspace policy starts to bind the owner too.
setup: |
  create role platform login;
  create table public.digest_tasks (
    id bigint generated always as identity primary key,
    workspace_id uuid not null default gen_random_uuid(),
    built boolean not null default false);
  alter table public.digest_tasks owner to platform;
  alter table public.digest_tasks enable row level security;
  create policy workspace_wall on public.digest_tasks
    using (workspace_id::text = current_setting('ctx.workspace', true));
  insert into public.digest_tasks (built) values (false), (false), (false), (true), (true);
change: |
  alter table public.digest_tasks force row level security;
queue:
  table: public.digest_tasks
  pending: not built
  claim: update
  worker: {role: platform}
poll: update public.digest_tasks set built = true where not built returning id
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: policy_filter
  command: select
  mentions: [workspace_wall, ctx.workspace]
  changed: was forced
