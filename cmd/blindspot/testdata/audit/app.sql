-- An application with many tenants, whose worker is limited in every way that the gate knows.
create role worker login;
create role watcher login noinherit bypassrls in role worker;
create role web login;
create role staff;
create role keeper;
grant staff to worker;
alter role worker set app.region = 'eu';
alter role worker set app.key = 'a-default-that-is-secret';

create schema auth;
create table members (org int, login name, active boolean not null default true);
create table regions (region text primary key, open boolean);
create table jobs (
    id bigint generated always as identity primary key,
    org int, region text, status varchar(20) not null default 'pending', priority int);
create table invoices (id int primary key, org int, total numeric, token text, due timestamptz);
create table logs (id int, at date, note text) partition by range (at);
create table logs_1 partition of logs for values from ('2020-01-01') to ('2021-01-01');

create function auth.region() returns text language sql stable as $$ select nullif(current_setting('app.region', true), '') $$;
create function auth.is_open(wanted text) returns boolean language sql stable security definer set search_path = public as
    $$ select exists (select from regions r where r.region = wanted and r.open) $$;
create function auth.in_org(wanted int) returns boolean language sql stable
    begin atomic select count(*) > 0 from members where org = wanted and active; end;
alter function auth.is_open owner to keeper;

create view open_invoices as select id, org, total from invoices where total > 0;
create view totals with (security_barrier) as select i.org, sum(i.total), 1 from invoices i join members m on m.org = i.org group by i.org;
create view numbered as select n.id from (select id from invoices) n order by id limit 10;
alter view open_invoices owner to keeper;

alter table jobs enable row level security;
alter table invoices enable row level security;
alter table members enable row level security;
create policy own_region on jobs to staff using (region = auth.region() and auth.is_open(region) and status in ('pending', 'running', 'done'));
create policy web_jobs on jobs to web using (org = current_setting('app.org')::int);
create policy own_orgs on invoices to worker using (org in (select m.org from members m where m.login = current_user));
create policy by_key on invoices for select to worker
    using (token = 'a-literal-that-is-secret' and current_setting('app.key', true) <> token and due > '2020-01-01 00:00+00' and auth.in_org(org));
create policy keeper_reads on invoices to keeper using (true);
create policy own_rows on members using (login = current_user);

grant usage on schema auth to public;
grant select, update, delete on jobs, logs, logs_1 to staff, web;
grant select, insert, update on invoices to worker, keeper;
grant select on members, open_invoices, totals, numbered to worker;
grant select on regions to keeper;
grant select on all tables in schema public to watcher;
