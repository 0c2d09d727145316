create table delayed_jobs (
    id bigserial primary key, want text, priority int, handler text, locked_by text, run_at timestamp, locked_at timestamp, failed_at timestamp);
create index due on delayed_jobs (run_at);
insert into delayed_jobs (want, run_at, locked_at, failed_at) values
    ('ready', now(), null, null),
    ('ready', now(), now() - interval '241 min', null),
    ('no', now(), now() - interval '239 min', null),
    ('no', now() + interval '1 min', null, null),
    ('no', now(), null, now());
