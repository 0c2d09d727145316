create type job_state as enum ('created', 'retry', 'active', 'completed');
create table version ();
create table queue (name text primary key);
create table job (id serial, want text, name text, state job_state, start_after timestamptz, primary key (name, id))
    partition by list (name);
create table j0123456789abcdef0123456789abcdef0123456789abcdef01234567 partition of job for values in ('open');
create index due on j0123456789abcdef0123456789abcdef0123456789abcdef01234567 (name, start_after) where state < 'active';
insert into queue values ('open');
insert into job (want, name, state, start_after) values
    ('ready', 'open', 'created', now()),
    ('no', 'open', 'retry', now() + interval '1 min'),
    ('no', 'open', 'active', now());
