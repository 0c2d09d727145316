create table que_lockers ();
create table que_jobs (
    id bigint primary key, want text, job_schema_version int, run_at timestamptz, finished_at timestamptz, expired_at timestamptz);
create index due on que_jobs (job_schema_version, run_at, id) where finished_at is null and expired_at is null;
insert into que_jobs values
    (1, 'ready', 2, now(), null, null),
    (5000000000, 'paused', 2, now(), null, null),
    (3, 'no', 2, now() + interval '1 min', null, null),
    (4, 'no', 2, now(), now(), null),
    (5, 'no', 2, now(), null, now()),
    (6, 'no', 1, now(), null, null);
select pg_advisory_lock(5000000000), pg_advisory_lock(0, 1);
