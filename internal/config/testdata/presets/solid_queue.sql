create table solid_queue_jobs as select 1::bigint as id;
create table solid_queue_pauses (queue_name text);
create table solid_queue_ready_executions (id bigserial primary key, want text, job_id bigint default 1, queue_name text);
create table solid_queue_scheduled_executions (
    id bigserial primary key, want text, job_id bigint default 1, queue_name text, scheduled_at timestamp);
create index due on solid_queue_scheduled_executions (scheduled_at);
insert into solid_queue_pauses values ('held');
insert into solid_queue_ready_executions (want, queue_name) values ('ready', 'open'), ('paused', 'held');
insert into solid_queue_scheduled_executions (want, queue_name, scheduled_at) values
    ('ready', 'held', now() - interval '2 min'),
    ('no', 'open', now() - interval '1 s');
