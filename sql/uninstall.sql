-- Removes blindspot's triggers and canary. One statement, so it applies whole or
-- not at all. If it gives way to a lock, run it again.
DO {{.Quote}}
DECLARE
    own_search_path text := pg_catalog.current_setting('search_path');
    own_lock_timeout text := pg_catalog.current_setting('lock_timeout');
    installed record;
    item record;
BEGIN
{{template "begin.sql" .}}

IF installed.version IS NOT NULL THEN
-- Some workers lock the job table before the canary and some after. Either order
-- here would always lose to one kind, so each attempt picks one.
IF random() < 0.5 THEN
    DROP VIEW IF EXISTS blindspot.canary;
END IF;
{{template "remove.sql" .}}
-- No CASCADE: whatever of yours depends on these stops the uninstall instead.
DROP VIEW IF EXISTS blindspot.canary;
DROP FUNCTION IF EXISTS blindspot.canary(text), blindspot.stop_at_first_job(), blindspot.rules_stamp(text),
    blindspot.status(), blindspot.send_test(text), blindspot.listen(), blindspot.send(json), blindspot.queues(), blindspot.version();
DROP MATERIALIZED VIEW IF EXISTS blindspot.channel;
DROP SCHEMA blindspot;
END IF;

{{template "end.sql" .}}
END {{.Quote}};
