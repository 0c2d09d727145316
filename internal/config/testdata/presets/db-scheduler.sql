create table scheduled_tasks (
    task_name text default 'mail', task_instance text default gen_random_uuid(), want text,
    execution_time timestamptz, picked boolean, picked_by text, version bigint, primary key (task_name, task_instance));
create index due on scheduled_tasks (execution_time);
insert into scheduled_tasks (want, execution_time, picked) values
    ('ready', now(), false),
    ('no', now() + interval '1 min', false),
    ('no', now(), true);
