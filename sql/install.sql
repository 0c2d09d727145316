-- Installs or upgrades blindspot's triggers, canary and probe functions, version {{.Version}}. This is one
-- statement, so it applies completely or not at all. It is safe to run again,
-- which is also the thing to do if it fails with a lock timeout.
DO {{.Quote}}
DECLARE
    own_search_path text := pg_catalog.current_setting('search_path');
    own_lock_timeout text := pg_catalog.current_setting('lock_timeout');
    installed record;
    item record;
    block text;
    server_path text;
    probes jsonb;
    runs_as name;
    borrowed name[];
    may_set text;
BEGIN
{{template "begin.sql" .}}

-- Whoever owns the schema or something in it could run code with the installer's rights.
FOR item IN
    SELECT rolname FROM pg_namespace n, pg_roles r
    WHERE nspname = 'blindspot' AND rolname <> current_user AND NOT rolsuper AND r.oid IN (
        SELECT nspowner UNION ALL SELECT relowner FROM pg_class WHERE relnamespace = n.oid
        UNION ALL SELECT proowner FROM pg_proc WHERE pronamespace = n.oid AND proname !~ '^(pending|probe)_[0-9a-f]{16}$')
LOOP
    RAISE 'schema blindspot, or something in it, belongs to another role, %', quote_ident(item.rolname)
        USING HINT = 'Install as that role, or remove the schema first ("blindspot uninstall", if it made it).';
END LOOP;

-- Nothing here is a table. Its rows would stop a logical replica that lacks it,
-- and fail the backups of a role that may not read it.
IF to_regnamespace('blindspot') IS NULL THEN
    CREATE SCHEMA blindspot;
END IF;
IF installed.version IS NOT NULL THEN
    FOR item IN SELECT name FROM jsonb_object_keys(blindspot.queues()) name WHERE name <> ALL ({{.QueueNames}}) LOOP
        RAISE WARNING 'removed queue %, which this configuration does not have', item.name;
    END LOOP;
END IF;
CREATE OR REPLACE FUNCTION blindspot.version() RETURNS integer LANGUAGE sql SET search_path = pg_catalog, pg_temp AS 'SELECT {{.Version}}';
-- IMMUTABLE, so that a plan holds the value and no call copies it. Replacing the function discards those plans.
CREATE OR REPLACE FUNCTION blindspot.queues() RETURNS jsonb LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS {{.Body}}
BEGIN
    RETURN {{literal .QueuesJSON}}::pg_catalog.jsonb;
END {{.Body}};

{{template "shared.sql" .}}
{{template "probe.sql" .}}

-- A role that knew the channel's name could read and forge notices. The name is in
-- no dump, and is replaced if a restore or a grant may have exposed it.
IF to_regclass('blindspot.channel') IS NULL THEN
    CREATE MATERIALIZED VIEW blindspot.channel AS SELECT 'blindspot_' || replace(gen_random_uuid()::text, '-', '') AS name WITH NO DATA;
END IF;
IF has_function_privilege('public', 'blindspot.listen()', 'EXECUTE') OR (
    SELECT NOT relispopulated OR EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee <> relowner)
    FROM pg_class WHERE oid = to_regclass('blindspot.channel')) THEN
    REFRESH MATERIALIZED VIEW blindspot.channel;
END IF;

-- Each queue and table has a block of its own. In one block, the time to parse the
-- statements and to keep their plans valid would grow with the square of their number.
FOREACH block IN ARRAY ARRAY[
{{- range .Queues}}{{.Block}}
{{template "canary.sql" .}}{{.Block}}, {{end}}
{{- range .Triggers}}{{.Block}}
{{template "trigger.sql" .}}{{.Block}}, {{end}}
{{- range .PollTriggers}}{{.Block}}
{{template "polls.sql" .}}{{.Block}}, {{end}}'BEGIN END'] LOOP
    EXECUTE 'DO ' || quote_literal(block);
END LOOP;

CREATE OR REPLACE FUNCTION blindspot.canary(queue text) RETURNS boolean
LANGUAGE plpgsql VOLATILE COST 10000 AS {{.Body}}
BEGIN
    -- A binary search, because each test that is reached costs every transaction some time.
    {{.CanarySearch}}
    RAISE invalid_parameter_value USING MESSAGE = pg_catalog.format('blindspot watches no queue named %L', queue),
        HINT = 'Use the name in blindspot.yaml, and run "blindspot install" after adding a queue.';
END {{.Body}};

IF to_regclass('blindspot.canary') IS NULL THEN
    -- The function's high cost makes the planner test "queue = ..." first, so only that queue is probed.
    CREATE VIEW blindspot.canary AS
        SELECT queue FROM jsonb_object_keys(blindspot.queues()) queue
        WHERE CASE WHEN has_function_privilege(blindspot.queues() #>> ARRAY[queue, 'canary'], 'EXECUTE') THEN blindspot.canary(queue) END;
    -- It reads no table, so this changes nothing, except that security linters accept it.
    IF current_setting('server_version_num')::int >= 150000 THEN
        ALTER VIEW blindspot.canary SET (security_invoker = true);
    END IF;
END IF;

may_set := CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END;
{{template "borrow.sql" .}}
{{template "grants.sql" .}}
{{template "probe_owners.sql" .}}
FOR item IN SELECT unnest(borrowed) AS role LOOP
    EXECUTE format('REVOKE %I FROM %I', item.role, current_user);
END LOOP;

-- The job tables are locked last, and only where a trigger has to change.
{{template "remove.sql" .}}
{{if .Triggers -}}
{{template "attach.sql" .}}
{{- end}}

{{template "end.sql" .}}
END {{.Quote}};
