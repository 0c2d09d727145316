create table qrtz_fired_triggers (sched_name text, entry_id text primary key, trigger_name text, state text, fired_time bigint, job_name text);
create table qrtz_triggers (
    sched_name varchar(120) default 'main', trigger_name varchar(200) default gen_random_uuid(), trigger_group varchar(200) default 'DEFAULT',
    want text, trigger_state varchar(16), next_fire_time bigint, prev_fire_time bigint,
    primary key (sched_name, trigger_name, trigger_group));
create index due on qrtz_triggers (next_fire_time);
insert into qrtz_triggers (want, trigger_state, next_fire_time)
select want, state, (extract(epoch from now()) + delay) * 1000 from (values
    ('ready', 'WAITING', 0),
    ('no', 'WAITING', 60),
    ('no', 'ACQUIRED', -60),
    ('no', 'PAUSED', -60),
    ('no', 'BLOCKED', -60)) as trigger (want, state, delay);
