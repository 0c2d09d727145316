# Migrations of app.sql, for the audit of the whole role `worker`. One that `says` something must
# fail with that in its output, and any other must pass.
- sql: select
- sql: alter policy own_region on jobs rename to by_region
- sql: alter table invoices rename column org to org_id
- sql: alter table members rename column login to member
- sql: alter table members rename to memberships
- sql: alter table invoices rename to bills
- sql: alter view open_invoices rename to unpaid
- sql: alter function auth.region rename to current_region
- sql: alter role staff rename to crew
- sql: |
    alter table regions rename column open to enabled;
    create or replace function auth.is_open(wanted text) returns boolean language sql stable security definer set search_path = public as
      $$ select exists (select from regions r where r.region = wanted and r.enabled) $$
- sql: alter table jobs add column note text; alter table members add column since date; create index on jobs (org)
- sql: alter table jobs drop column priority
- sql: create table fresh (id int); alter table fresh enable row level security; grant select on fresh to worker
- sql: alter policy web_jobs on jobs using (false); create policy no_web on invoices as restrictive to web using (false)
- sql: create policy urgent on jobs to worker using (priority > 5)
- sql: create policy shared on members for select using (active)
  says: invoices # in_org() counts its rows, and is not looked into
- sql: create policy mine on jobs using (org in (select org from members))
- sql: create policy tenant on jobs using (org::text = current_setting('app.org', true))
- sql: alter policy own_region on jobs using (region = auth.region() and status in ('pending', 'running', 'done', 'failed'))
- sql: alter policy own_region on jobs using (status <> 'dead' and auth.is_open(region) and (select auth.region()) = region)
- sql: alter role worker bypassrls
- sql: alter table jobs disable row level security
- sql: create policy always on jobs as restrictive using (current_setting('app.region') = 'eu')
- sql: |
    drop policy own_orgs on invoices;
    create policy r on invoices for select to worker using (org in (select m.org from members m where m.login = current_user));
    create policy i on invoices for insert to worker with check (true);
    create policy u on invoices for update to worker using (org in (select m.org from members m where m.login = current_user))
- sql: revoke staff from worker; grant select, update, delete on jobs, logs to worker; alter policy own_region on jobs to worker
- sql: create or replace view open_invoices as select id, org, total, due from invoices where total >= 0
- sql: alter view open_invoices owner to postgres; alter function auth.is_open owner to postgres
- sql: alter function auth.region parallel safe cost 5 set search_path = ''
- sql: |
    create or replace function auth.region() returns text language sql stable as $body$
      -- The region that the session is for.
      SELECT NULLIF(current_setting('app.region', TRUE), '');
    $body$
- sql: create function auth.region(int) returns text language sql as 'select null::text'
- sql: drop table logs_1; create table logs_2 partition of logs for values from ('2021-01-01') to ('2022-01-01')
- sql: alter table logs enable row level security; create policy everything on logs to staff using (true)
- sql: alter table members force row level security; alter role worker set statement_timeout = '5s'

- sql: alter table logs enable row level security
  says: can no longer SELECT, UPDATE and DELETE any row of public.logs
- sql: alter policy own_region on jobs using (region = auth.region() and auth.is_open(region) and status in ('pending', 'running'))
  says: policy own_region on public.jobs was changed
- sql: alter policy own_region on jobs with check (status = 'pending')
  says: rows that it writes by UPDATE rejected
- sql: create policy small on invoices as restrictive for insert with check (total < 100)
  says: rows that it writes by INSERT rejected
- sql: create policy tenant on jobs using (org = current_setting('app.org')::int)
  says: may now get an error
- sql: create policy open on jobs using (region in (select region from regions))
  says: may now get an error
- sql: create policy own on members using (org in (select org from members))
  says: lead back to their own table
- sql: create policy unset on jobs as restrictive using (current_setting('app.org', true) is null)
  says: policy unset on public.jobs was created
- sql: alter policy by_key on invoices using (token = 'another-secret-literal' and current_setting('app.key', true) <> token and due > '2020-01-01 00:00+00' and auth.in_org(org))
  says: in a part that is not shown
- sql: alter role worker set app.key = 'another-secret-default'
  says: default of app.key
- sql: alter role worker reset app.region
  says: default of app.region for worker was reset
- sql: alter role worker set row_security = off
  says: row_security is off
- sql: alter role worker set default_transaction_read_only = on
  says: read-only
- sql: revoke staff from worker
  says: GRANT staff TO worker
- sql: alter role worker nologin
  says: can no longer log in
- sql: revoke insert on invoices from worker
  says: GRANT INSERT ON public.invoices TO worker;
- sql: revoke select on members from worker; grant select (org) on members to worker
  says: has lost SELECT ("login", "active")
- sql: revoke execute on function auth.region from public
  says: GRANT EXECUTE ON FUNCTION auth.region() TO worker;
- sql: alter table regions enable row level security
  says: row-level security on public.regions was turned on
- sql: alter function auth.is_open security invoker
  says: runs as worker
- sql: alter function auth.is_open set search_path = ''
  says: auth.is_open(text) was replaced
- sql: alter table regions rename column open to enabled
  says: public.jobs
- sql: alter table regions rename to areas
  says: public.jobs
- sql: alter table jobs rename column region to old_region; alter table jobs add column region text; alter policy own_region on jobs using (region = auth.region() and auth.is_open(region) and status in ('pending', 'running', 'done'))
  says: policy own_region on public.jobs was changed
- sql: create or replace function auth.region() returns text language sql stable as $$ select current_setting('app.area', true) $$
  says: function auth.region() was replaced
- sql: alter policy own_rows on members using (login = current_user and active)
  says: policy own_rows on public.members was changed
- sql: create or replace view open_invoices as select id, org, total from invoices where total > 10
  says: view public.open_invoices was replaced
- sql: drop policy keeper_reads on invoices
  says: policy keeper_reads on public.invoices was dropped
- sql: alter view open_invoices owner to web
  says: owner of public.open_invoices changed from keeper to web
- sql: drop view totals
  says: no longer reaches public.totals
- sql: create schema worker authorization worker; create table worker.jobs (id int)
  says: that name means another
- sql: |
    alter table invoices rename column id to x; alter table invoices rename column org to id; alter table invoices rename column x to org;
    alter policy own_orgs on invoices using (org in (select m.org from members m where m.login = current_user))
  says: policy own_orgs on public.invoices was changed
- sql: |
    alter table jobs drop column org cascade; alter table jobs rename column priority to org;
    create policy few on jobs as restrictive using (org is not null)
  says: policy few on public.jobs was created
