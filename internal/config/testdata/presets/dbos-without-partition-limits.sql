create table operation_outputs (workflow_uuid text, output text);
create table queues (name text, concurrency int, rate_limit_max int, rate_limit_period_sec float8);
create table workflow_status (
    workflow_uuid text primary key default gen_random_uuid(), want text, status text, queue_name text, queue_partition_key text,
    rate_limited boolean, started_at_epoch_ms bigint, delay_until_epoch_ms bigint);
create index due on workflow_status (status);
insert into queues values ('open', 2), ('one at a time', 1);
insert into workflow_status (want, status, queue_name, queue_partition_key) values
    ('no', 'PENDING', 'open', 'a'),
    ('ready', 'ENQUEUED', 'open', 'a'),
    ('no', 'PENDING', 'one at a time', null),
    ('paused', 'ENQUEUED', 'one at a time', null);
