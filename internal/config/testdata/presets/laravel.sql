create table failed_jobs (id bigserial primary key, queue text, payload text, exception text, failed_at timestamp);
create table job_batches (id text primary key, pending_jobs int, created_at int, finished_at int);
create table jobs (
    id bigserial primary key, want text, queue text, payload text, attempts smallint default 0,
    reserved_at int, available_at int, created_at int);
create index due on jobs (available_at);
insert into jobs (want, available_at, reserved_at)
select want, extract(epoch from now()) + available, extract(epoch from now()) + reserved from (values
    ('ready', 0, null),
    ('no', 60, null),
    ('no', -100, -30),
    ('paused', -100, -91)) as job (want, available, reserved);
