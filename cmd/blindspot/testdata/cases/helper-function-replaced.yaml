story: >
  The policy asks a helper which role the token carries. A bootstrap script replaces the helper
  with an older version that reads a per-claim setting nobody sets any more. No policy changed.
setup: |
  create role notifier login;
  create schema auth;
  grant usage on schema auth to notifier;
  create function auth.token_role() returns text language sql stable as
    $$ select jsonb_extract_path_text(nullif(current_setting('request.jwt.claims', true), '')::jsonb, 'role') $$;
  create table public.notices (
    id bigint generated always as identity primary key,
    status text not null default 'unsent');
  grant select, update on public.notices to notifier;
  alter table public.notices enable row level security;
  create policy backend_token_only on public.notices using (auth.token_role() = 'service_role');
  insert into public.notices (status) values ('unsent'), ('unsent'), ('unsent'), ('sent');
change: |
  create or replace function auth.token_role() returns text language sql stable as
    $$ select current_setting('request.jwt.claim.role', true) $$;
queue:
  table: public.notices
  pending: status = 'unsent'
  claim: update
  worker:
    role: notifier
    settings: {request.jwt.claims: '{"role": "service_role"}'}
poll: select id from public.notices where status = 'unsent' for update skip locked
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: policy_filter
  command: select
  mentions: [backend_token_only]
  changed: auth.token_role() was replaced
