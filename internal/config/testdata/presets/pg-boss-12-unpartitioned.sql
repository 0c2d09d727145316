create type job_state as enum ('created', 'retry', 'active', 'completed');
create table version ();
create table queue (name text primary key, paused_on timestamptz);
create table job (id serial primary key, want text, name text, state job_state, start_after timestamptz, blocked boolean);
create index due on job (name, state, blocked, start_after) where state <= 'active';
insert into queue values ('open', null), ('held', now());
insert into job (want, name, state, start_after, blocked) values
    ('ready', 'open', 'created', now(), false),
    ('paused', 'held', 'created', now(), false),
    ('paused', 'open', 'created', now(), true),
    ('no', 'open', 'active', now(), false);
