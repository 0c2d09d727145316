-- blindspot's triggers and canary, version {{.Version}}. One statement, so it
-- applies whole or not at all, and it can be run again. If it gives way to a
-- lock, run it again.
DO {{.Quote}}
DECLARE
    own_search_path text := pg_catalog.current_setting('search_path');
    own_lock_timeout text := pg_catalog.current_setting('lock_timeout');
    item record;
    resolved text;
BEGIN
{{template "begin.sql" .}}

-- Whoever owns the schema can replace anything in it, and so borrow the installer's rights.
FOR item IN SELECT rolname FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner
            WHERE nspname = 'blindspot' AND rolname <> current_user AND NOT rolsuper LOOP
    RAISE 'schema blindspot belongs to another role, %', quote_ident(item.rolname)
        USING HINT = 'Install as that role, or remove the schema first ("blindspot uninstall", if it made it).';
END LOOP;

IF to_regclass('blindspot.installation') IS NULL THEN
    IF to_regnamespace('blindspot') IS NULL THEN
        CREATE SCHEMA blindspot;
    END IF;
    -- Any role that knew the channel could read and forge notices. Row security
    -- with no policy keeps out pg_read_all_data too.
    CREATE TABLE blindspot.installation (version integer NOT NULL, channel text NOT NULL);
    ALTER TABLE blindspot.installation ENABLE ROW LEVEL SECURITY;
    INSERT INTO blindspot.installation VALUES ({{.Version}}, 'blindspot_' || replace(gen_random_uuid()::text, '-', ''));
    CREATE TABLE blindspot.queues (
        name text PRIMARY KEY,
        digest text NOT NULL, -- of the settings that it was installed with
        canary text NOT NULL,
        job_table text NOT NULL,
        trigger_id text
    );
END IF;

{{template "shared.sql" .}}
{{range .Queues}}
{{template "canary.sql" .}}
{{end}}
CREATE OR REPLACE FUNCTION blindspot.canary(queue text) RETURNS boolean
LANGUAGE plpgsql VOLATILE COST 10000 AS {{.Body}}
BEGIN
{{- range .Queues}}
    IF queue = '{{.Name}}' THEN RETURN blindspot.canary_{{.ID}}(); END IF;
{{- end}}
    RAISE invalid_parameter_value USING MESSAGE = pg_catalog.format('blindspot watches no queue named %L', queue),
        HINT = 'Use the name in blindspot.yaml, and run "blindspot install" after adding a queue.';
END {{.Body}};

IF to_regclass('blindspot.canary') IS NULL THEN
    -- The function's cost has "queue = ..." tested first, so only that queue is probed.
    CREATE VIEW blindspot.canary AS
        SELECT name AS queue FROM blindspot.queues
        WHERE CASE WHEN has_function_privilege(canary, 'EXECUTE') THEN blindspot.canary(name) END;
END IF;

FOR item IN SELECT name FROM blindspot.queues WHERE name <> ALL ({{.QueueNames}}) LOOP
    RAISE WARNING 'removed queue %, which this configuration does not have', item.name;
END LOOP;
DELETE FROM blindspot.queues WHERE true;
{{- range .Queues}}
INSERT INTO blindspot.queues VALUES ('{{.Name}}', '{{.Digest}}', 'blindspot.canary_{{.ID}}()', {{literal .Table}}, nullif('{{.TriggerID}}', ''));
{{- end}}
{{range .Triggers}}
{{template "trigger.sql" .}}
{{end}}
{{template "grants.sql" .}}

-- The job tables are locked last, and only where a trigger has to change.
{{template "remove.sql" .}}
{{if .Triggers -}}
IF current_setting('max_prepared_transactions') <> '0' THEN
    RAISE WARNING 'left the triggers out, because max_prepared_transactions is above 0 and a transaction that has notified cannot be prepared; sweeps will do the watching';
ELSE
{{- range .Triggers}}
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = 'blindspot.inserted_{{.ID}}'::regproc AND tgrelid = {{literal .Table}}::regclass) THEN
        {{- if .Partitioned}}
        -- For each row, since a statement trigger misses inserts aimed at a partition.
        LOCK TABLE {{.Table}} IN SHARE ROW EXCLUSIVE MODE;
        CREATE OR REPLACE TRIGGER blindspot_notice AFTER INSERT ON {{.Table}}
            FOR EACH ROW EXECUTE FUNCTION blindspot.inserted_{{.ID}}();
        {{- else}}
        CREATE OR REPLACE TRIGGER blindspot_notice AFTER INSERT ON {{.Table}} REFERENCING NEW TABLE AS inserted
            FOR EACH STATEMENT EXECUTE FUNCTION blindspot.inserted_{{.ID}}();
        {{- end}}
    END IF;
{{- end}}
    FOR item IN SELECT tgrelid::regclass AS job_table, tgname FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
                WHERE p.pronamespace = 'blindspot'::regnamespace AND tgenabled NOT IN ('O', 'A') LOOP
        EXECUTE format('ALTER TABLE %s ENABLE TRIGGER %I', item.job_table, item.tgname);
    END LOOP;
END IF;
{{- end}}

{{template "end.sql" .}}
END {{.Quote}};
