create type oban_job_state as enum ('available', 'suspended', 'scheduled', 'executing', 'retryable', 'completed');
create table oban_jobs (
    id bigserial primary key, want text, state oban_job_state, queue text, attempt int, max_attempts int default 20, scheduled_at timestamp);
create index due on oban_jobs (state, queue, scheduled_at, id);
insert into oban_jobs (want, state, attempt, scheduled_at) values
    ('ready', 'available', 0, now()),
    ('ready', 'scheduled', 0, now() - interval '2 min'),
    ('ready', 'retryable', 1, now() - interval '2 min'),
    ('no', 'available', 20, now()),
    ('no', 'scheduled', 0, now() - interval '1 s'),
    ('no', 'suspended', 0, now() - interval '1 h'),
    ('no', 'executing', 1, now() - interval '1 h');
