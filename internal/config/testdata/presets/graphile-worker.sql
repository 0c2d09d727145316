create table _private_tasks as select 1 as id;
create table _private_job_queues (id int primary key, is_available boolean);
create table _private_jobs (
    id bigserial primary key, want text, task_id int default 1, job_queue_id int, priority int, run_at timestamptz, locked_at timestamptz, attempts int,
    is_available boolean generated always as (locked_at is null and attempts < 25) stored);
create index due on _private_jobs (priority, run_at) where is_available;
insert into _private_job_queues values (1, true), (2, false);
insert into _private_jobs (want, job_queue_id, run_at, locked_at, attempts) values
    ('ready', null, now(), null, 0),
    ('ready', 1, now(), null, 0),
    ('paused', 2, now(), null, 0),
    ('no', null, now() + interval '1 min', null, 0),
    ('no', null, now(), now(), 1),
    ('no', null, now(), null, 25);
