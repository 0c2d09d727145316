SELECT -- This must come first: blindspot.send() recognises a hung listener by "SELECT " and the schema's name.
    -- blindspot.send() sends nothing from this point on.
    pg_catalog.pg_notification_queue_usage() >= 0.01,
    -- This changes if a pooler swaps the session, or a function that sends notices is replaced or dropped.
    pg_catalog.concat(pg_catalog.pg_backend_pid(), ARRAY(
        SELECT p.xmin FROM pg_catalog.pg_proc p WHERE pronamespace = n.oid AND proname IN ('send', 'send_test') ORDER BY proname)),
    -- This changes whenever a trigger or a canary sends a notice.
    (SELECT pg_catalog.sum(CASE WHEN pg_catalog.has_sequence_privilege(seqrelid, 'SELECT') THEN pg_catalog.pg_sequence_last_value(seqrelid) END)
     FROM pg_catalog.pg_sequence JOIN pg_catalog.pg_class c ON c.oid = seqrelid WHERE relnamespace = n.oid AND relname !~ '^asked_')
FROM (SELECT pg_catalog.to_regnamespace('blindspot')::pg_catalog.oid) n (oid)
