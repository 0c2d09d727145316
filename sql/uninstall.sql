-- Removes blindspot's triggers and canary. This is one statement, so it applies
-- completely or not at all. If it fails with a lock timeout, run it again. With
-- hundreds of queues, it may warn that it must be run again to finish.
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
-- There is no CASCADE, so an object of yours that depends on these stops the uninstall.
DROP VIEW IF EXISTS blindspot.canary;
END IF;

IF installed.version IS NOT NULL AND NOT EXISTS (
    SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('blindspot') AND proname ~ '_[0-9a-f]{16}$'
    UNION ALL SELECT FROM pg_class WHERE relnamespace = to_regnamespace('blindspot') AND relkind = 'S' AND relname ~ '_[0-9a-f]{16}$') THEN
DROP FUNCTION IF EXISTS blindspot.canary(text), blindspot.stop_at_first_job(), blindspot.rules_stamp(text), blindspot.canary_error(text),
    {{.ProbeHelpers}},
    blindspot.session(oid, text[]), blindspot.family(text),
    blindspot.status(), blindspot.send_test(text), blindspot.listen(), blindspot.send(json), blindspot.queues(), blindspot.version();
DROP MATERIALIZED VIEW IF EXISTS blindspot.channel;
DROP SCHEMA blindspot;
END IF;

{{template "end.sql" .}}
END {{.Quote}};
