create table operation_outputs (workflow_uuid text, output text);
create table queues (
    name text, concurrency int, rate_limit_max int, rate_limit_period_sec float8,
    partition_concurrency int, partition_rate_limit_max int, partition_rate_limit_period_sec float8);
create table workflow_status (
    workflow_uuid text primary key default gen_random_uuid(), want text, status text, queue_name text, queue_partition_key text,
    rate_limited boolean, started_at_epoch_ms bigint, delay_until_epoch_ms bigint);
create index due on workflow_status (queue_name, status) where status in ('ENQUEUED', 'PENDING');
create index due_later on workflow_status (delay_until_epoch_ms) where status = 'DELAYED';
insert into queues values
    ('open', 2, 2, 600, null, null, null),
    ('one at a time', 1, null, null, null, null, null),
    ('one an hour', null, 1, 3600, null, null, null),
    ('one of each at a time', null, null, null, 1, null, null),
    ('one of each an hour', null, null, null, null, 1, 3600);
insert into workflow_status (want, status, queue_name, queue_partition_key, rate_limited, started_at_epoch_ms, delay_until_epoch_ms)
select want, status, queue, partition, started is not null, (extract(epoch from now()) + started) * 1000, (extract(epoch from now()) + delay) * 1000
from (values
    ('ready', 'ENQUEUED', 'open', null, null, null),
    ('ready', 'ENQUEUED', 'unlisted', null, null, null),
    ('ready', 'DELAYED', 'open', null, null, -61),
    ('no', 'DELAYED', 'open', null, null, -1),
    ('no', 'PENDING', null, null, null, null),
    ('no', 'PENDING', 'open', null, -1, null),
    ('no', 'SUCCESS', 'open', null, -601, null),
    ('no', 'PENDING', 'one at a time', null, null, null),
    ('paused', 'ENQUEUED', 'one at a time', null, null, null),
    ('no', 'SUCCESS', 'one an hour', null, -1800, null),
    ('paused', 'ENQUEUED', 'one an hour', null, null, null),
    ('no', 'PENDING', 'one of each at a time', 'a', null, null),
    ('paused', 'ENQUEUED', 'one of each at a time', 'a', null, null),
    ('ready', 'ENQUEUED', 'one of each at a time', 'b', null, null),
    ('no', 'SUCCESS', 'one of each an hour', 'a', -1800, null),
    ('no', 'SUCCESS', 'one of each an hour', 'b', -3601, null),
    ('paused', 'ENQUEUED', 'one of each an hour', 'a', null, null),
    ('ready', 'ENQUEUED', 'one of each an hour', 'b', null, null)) as workflow (want, status, queue, partition, started, delay);
