create table good_job_settings (key text, value jsonb);
create table good_jobs (
    id serial primary key, want text, queue_name text, job_class text, labels text[], locked_by_id int,
    scheduled_at timestamp, finished_at timestamp);
create index due on good_jobs (scheduled_at) where finished_at is null;
insert into good_job_settings values ('pauses', '{"queues": ["held"], "job_classes": ["Held"], "labels": ["held"]}');
insert into good_jobs (want, queue_name, job_class, labels, locked_by_id, scheduled_at, finished_at) values
    ('ready', 'open', 'Open', null, null, now(), null),
    ('paused', 'held', 'Open', null, null, now(), null),
    ('paused', 'open', 'Held', null, null, now(), null),
    ('paused', 'open', 'Open', '{a,held}', null, now(), null),
    ('no', 'open', 'Open', null, null, now() + interval '1 min', null),
    ('no', 'open', 'Open', null, 1, now(), null),
    ('no', 'open', 'Open', null, null, now(), now());
