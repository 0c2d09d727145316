story: >
  The billing worker never had a policy because it had BYPASSRLS. An access review moves the
  attribute to a group and makes the worker a member, but role attributes are not inherited.
setup: |
  create role biller login bypassrls;
  create role storefront;
  create table public.charge_runs (
    id uuid primary key default gen_random_uuid(),
    shop_id int not null,
    settled_at timestamptz);
  grant select, update on public.charge_runs to biller;
  grant select, insert on public.charge_runs to storefront;
  alter table public.charge_runs enable row level security;
  create policy shop_scope on public.charge_runs to storefront
    using (shop_id = nullif(current_setting('store.shop', true), '')::int);
  insert into public.charge_runs (shop_id, settled_at) values (1, null), (2, null), (3, null), (1, now());
change: |
  create role trusted_services bypassrls;
  grant trusted_services to biller;
  alter role biller nobypassrls;
queue:
  table: public.charge_runs
  pending: settled_at is null
  claim: update
  worker: {role: biller}
poll: select id from public.charge_runs where settled_at is null for update skip locked
expect:
  state: blind
  pending: 3
  hidden: 3
  cause: no_policy
  command: select
  mentions: [charge_runs]
  changed: Role biller lost BYPASSRLS
