create table meta ();
create table q_emails (msg_id bigserial, want text, read_ct int, vt timestamptz);
create table a_emails (like q_emails);
create index due on q_emails (vt);
insert into q_emails (want, read_ct, vt) values
    ('ready', 0, now()),
    ('ready', 3, now() - interval '1 s'),
    ('no', 1, now() + interval '1 min');
