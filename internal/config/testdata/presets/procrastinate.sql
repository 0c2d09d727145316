create type procrastinate_job_status as enum ('todo', 'doing', 'succeeded');
create table procrastinate_events ();
create table procrastinate_jobs (
    id bigserial primary key, want text, status procrastinate_job_status, lock text, priority int, scheduled_at timestamptz);
create index due on procrastinate_jobs (priority desc, id) where status = 'todo';
insert into procrastinate_jobs (want, status, lock, priority, scheduled_at) values
    ('ready', 'todo', null, 0, null),
    ('ready', 'todo', null, 0, now()),
    ('no', 'doing', null, 0, null),
    ('no', 'doing', 'running', 0, null),
    ('paused', 'todo', 'running', 0, null),
    ('no', 'todo', 'ahead', 0, now() + interval '1 min'),
    ('paused', 'todo', 'ahead', 0, null),
    ('ready', 'todo', 'ahead', 1, null),
    ('ready', 'todo', 'behind', 0, null),
    ('no', 'todo', 'behind', 0, now() + interval '1 min');
