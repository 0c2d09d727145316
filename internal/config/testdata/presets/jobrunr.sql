create table jobrunr_recurring_jobs (id nchar(128) primary key, jobasjson text, createdat bigint);
create table jobrunr_jobs (
    id nchar(36) primary key default gen_random_uuid(), want text, version int, jobasjson text, state varchar(36),
    updatedat timestamp, scheduledat timestamp);
create index due on jobrunr_jobs (state);
insert into jobrunr_jobs (want, state, scheduledat) values
    ('ready', 'ENQUEUED', null),
    ('ready', 'SCHEDULED', now() - interval '2 min'),
    ('no', 'SCHEDULED', now() - interval '1 s'),
    ('no', 'AWAITING', now() - interval '2 min'),
    ('no', 'PROCESSING', null);
