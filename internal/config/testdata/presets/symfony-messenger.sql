create table messenger_messages (
    id bigserial primary key, want text, body text, headers text, queue_name varchar(190),
    available_at timestamp(0), delivered_at timestamp(0));
create index due on messenger_messages (available_at);
insert into messenger_messages (want, queue_name, available_at, delivered_at) values
    ('ready', 'default', now() - interval '1 s', null),
    ('ready', 'payment_failed', now() - interval '1 s', null),
    ('paused', 'failed', now() - interval '1 s', null),
    ('no', 'default', now() + interval '1 min', null),
    ('no', 'default', now() - interval '2 hours', now() - interval '59 min'),
    ('paused', 'default', now() - interval '2 hours', now() - interval '61 min');
