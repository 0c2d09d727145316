create table django_tasks_database_dbtaskresult (
    id uuid primary key default gen_random_uuid(), want text, status varchar(10), task_path text, priority int, run_after timestamptz);
create index due on django_tasks_database_dbtaskresult (status, priority desc, run_after) where status = 'READY';
insert into django_tasks_database_dbtaskresult (want, status, run_after) values
    ('ready', 'READY', now()),
    ('ready', 'READY', '9999-01-01 00:00+00'),
    ('ready', 'READY', '9999-01-01 00:00+14'),
    ('no', 'READY', now() + interval '1 min'),
    ('no', 'RUNNING', now());
