create type river_job_state as enum ('available', 'completed', 'pending', 'retryable', 'running', 'scheduled');
create table river_migration ();
create table river_queue (name text primary key, paused_at timestamptz);
create table river_job (id bigserial primary key, want text, state river_job_state, queue text, priority int, scheduled_at timestamptz);
create index due on river_job (state, queue, priority, scheduled_at, id);
insert into river_queue values ('open', null), ('held', now());
insert into river_job (want, state, queue, scheduled_at) values
    ('ready', 'available', 'open', now()),
    ('ready', 'scheduled', 'open', now() - interval '2 min'),
    ('ready', 'retryable', 'unlisted', now() - interval '2 min'),
    ('paused', 'available', 'held', now()),
    ('no', 'scheduled', 'open', now() - interval '5 s'),
    ('no', 'available', 'open', now() + interval '1 min'),
    ('no', 'pending', 'open', now() - interval '1 h'),
    ('no', 'running', 'open', now() - interval '1 h');
