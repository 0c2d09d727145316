create table job (id bigint primary key, statename text, arguments jsonb, createdat timestamp);
create table jobparameter (jobid bigint, name text, value text);
create table jobqueue (id bigserial primary key, want text, jobid bigint, queue text, fetchedat timestamp);
create index due on jobqueue (fetchedat);
insert into job values (1, 'Enqueued');
insert into jobqueue (want, jobid, fetchedat) values
    ('ready', 1, null),
    ('no', 2, null), -- its job has expired
    ('no', 1, now() - interval '29 min'),
    ('paused', 1, now() - interval '31 min');
