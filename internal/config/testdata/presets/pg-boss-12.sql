create type job_state as enum ('created', 'retry', 'active', 'completed');
create table version ();
create table queue (name text primary key, paused_on timestamptz);
create table job (id serial, want text, name text, state job_state, start_after timestamptz, blocked boolean, primary key (name, id))
    partition by list (name);
create table job_common partition of job default;
create index due on job_common (name, start_after) where state < 'active' and not blocked;
insert into queue values ('open', null), ('held', now());
insert into job (want, name, state, start_after, blocked) values
    ('ready', 'open', 'created', now(), false),
    ('ready', 'open', 'retry', now(), false),
    ('paused', 'held', 'created', now(), false),
    ('no', 'open', 'created', now(), true),
    ('no', 'open', 'created', now() + interval '1 min', false),
    ('no', 'open', 'active', now(), false);
