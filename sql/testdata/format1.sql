-- blindspot's triggers and canary, version 1. One statement, so it
-- applies whole or not at all, and it can be run again. If it gives way to a
-- lock, run it again.
DO $blindspot$
DECLARE
    own_search_path text := pg_catalog.current_setting('search_path');
    own_lock_timeout text := pg_catalog.current_setting('lock_timeout');
    installed record;
    item record;
    resolved text;
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
-- While this waits for a lock, inserts wait behind it. Giving up well within
-- deadlock_timeout means that it is never the application that is cancelled.
PERFORM set_config('lock_timeout', '250ms', true);
PERFORM pg_advisory_xact_lock(hashtext('blindspot install'));

-- The version is read and not called, as it is not yet known whose function this is.
SELECT substring(prosrc, '[0-9]+')::int AS version, proowner::regrole AS owner INTO installed
FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = 'blindspot' AND proname = 'version';
IF NOT pg_has_role(installed.owner, 'USAGE') THEN
    RAISE 'blindspot was installed here by another role, %', installed.owner USING HINT = 'Run this as that role (--admin URL).';
ELSIF installed.version > 1 THEN
    RAISE 'a later release of blindspot was installed here' USING HINT = 'Use that release, or a later one.';
END IF;


-- Whoever owns the schema or something in it could borrow the installer's rights.
FOR item IN
    SELECT rolname FROM pg_namespace n, pg_roles r
    WHERE nspname = 'blindspot' AND rolname <> current_user AND NOT rolsuper AND r.oid IN (
        SELECT nspowner UNION ALL SELECT relowner FROM pg_class WHERE relnamespace = n.oid
        UNION ALL SELECT proowner FROM pg_proc WHERE pronamespace = n.oid AND proname !~ '^pending_')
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
    FOR item IN SELECT name FROM jsonb_object_keys(blindspot.queues()) name WHERE name <> ALL (ARRAY['jobs']::pg_catalog.text[]) LOOP
        RAISE WARNING 'removed queue %, which this configuration does not have', item.name;
    END LOOP;
END IF;
CREATE OR REPLACE FUNCTION blindspot.version() RETURNS integer LANGUAGE sql AS 'SELECT 1';
CREATE OR REPLACE FUNCTION blindspot.queues() RETURNS jsonb LANGUAGE plpgsql STABLE AS $body$
BEGIN
    RETURN '{"jobs":{"canary":"blindspot.canary_7b645a060d8c3d2f()","digest":"d124ec6e7aef6d08","job_table":"public.jobs","trigger_id":"074a50ba127d4b76"}}'::pg_catalog.jsonb;
END $body$;

-- trace_notify would show the channel to the caller, but for client_min_messages.
-- lock_timeout keeps an insert from waiting for a refresh of the channel.
CREATE OR REPLACE FUNCTION blindspot.send(notice json) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error SET lock_timeout = '10ms' AS $body$
DECLARE
    backlog float := pg_notification_queue_usage();
BEGIN
    -- A hung listener is normally ended by its own time limits, but those do not
    -- reach a server that is stuck writing to a full Unix socket.
    IF backlog > 0.00001 THEN
        BEGIN
            PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE usename = ANY (ARRAY['watcher']::pg_catalog.text[]) AND client_port = -1 AND query LIKE 'SELECT %blindspot%'
              AND state = 'idle' AND wait_event = 'ClientWrite' AND state_change < clock_timestamp() - interval '20 s';
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END IF;
    -- A full queue fails commits, and a transaction that has notified cannot be prepared.
    IF backlog < 0.01 AND (current_setting('max_prepared_transactions') = '0' OR notice ->> 'kind' = 'test') THEN
        PERFORM pg_notify(name, notice::text) FROM blindspot.channel;
    END IF;
END $body$;

-- The channel appears in no query's text, so pg_stat_activity does not show it.
CREATE OR REPLACE FUNCTION blindspot.listen() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $body$
DECLARE
    secret text := (SELECT name FROM blindspot.channel);
BEGIN
    EXECUTE format('LISTEN %I', secret);
    RETURN encode(sha256(secret::bytea), 'hex');
END $body$;

CREATE OR REPLACE FUNCTION blindspot.send_test(token text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    PERFORM blindspot.send(json_build_object('kind', 'test', 'token', left(token, 64)));
END $body$;

CREATE OR REPLACE FUNCTION blindspot.status() RETURNS json
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    RETURN json_build_object(
        'version', blindspot.version(),
        'prepared_transactions', current_setting('max_prepared_transactions') <> '0',
        'queues', (
            SELECT json_object_agg(name, json_build_object(
                'digest', q.digest,
                'trigger', CASE WHEN q.job_table = ANY (t.tables) THEN CASE WHEN t.enabled THEN 'enabled' ELSE 'disabled' END ELSE 'missing' END,
                'gate', pg_sequence_last_value(to_regclass('blindspot.gate_' || q.trigger_id))))
            FROM jsonb_each(blindspot.queues()) each (name, facts)
            CROSS JOIN jsonb_to_record(facts) q (digest text, job_table text, trigger_id text)
            LEFT JOIN (
                SELECT tgfoid, array_agg(tgrelid::regclass::text) AS tables, bool_and(tgenabled IN ('O', 'A')) AS enabled
                FROM pg_trigger WHERE tgname = 'blindspot_notice' GROUP BY tgfoid
            ) t ON t.tgfoid = to_regproc('blindspot.inserted_' || q.trigger_id)));
END $body$;

-- Goes with each miss, so that the detector can tell a worker whose session is
-- wrong from one that polled between two statements of a migration.
CREATE OR REPLACE FUNCTION blindspot.rules_stamp(queue text) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    jobs oid := to_regclass(blindspot.queues() #>> ARRAY[queue, 'job_table']);
BEGIN
    RETURN sum(hashtext(version)) FROM (
        SELECT concat(relrowsecurity, relforcerowsecurity, relowner, relacl) FROM pg_class WHERE oid = jobs
        UNION ALL SELECT xmin::text FROM pg_policy WHERE polrelid = jobs
        UNION ALL SELECT xmin::text FROM pg_auth_members) rules (version);
END $body$;

-- Ends the canary's probe at the first job that it could claim, before that job is locked.
CREATE OR REPLACE FUNCTION blindspot.stop_at_first_job() RETURNS boolean
LANGUAGE plpgsql VOLATILE COST 10000 AS $body$
BEGIN
    RAISE SQLSTATE 'BS001';
END $body$;


-- Any role that knew the channel could read and forge notices. No dump holds it,
-- and it is drawn again if a restore or a grant has laid it open.
IF to_regclass('blindspot.channel') IS NULL THEN
    CREATE MATERIALIZED VIEW blindspot.channel AS SELECT 'blindspot_' || replace(gen_random_uuid()::text, '-', '') AS name WITH NO DATA;
END IF;
IF has_function_privilege('public', 'blindspot.listen()', 'EXECUTE') OR (
    SELECT NOT relispopulated OR EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee <> relowner)
    FROM pg_class WHERE oid = to_regclass('blindspot.channel')) THEN
    REFRESH MATERIALIZED VIEW blindspot.channel;
END IF;

-- Queue jobs. PL/pgSQL bodies do not depend on the job table, so its
-- columns can still be renamed or dropped.

-- A view resolves the condition's names once, now. The function then needs no
-- search path that others can write to.
PERFORM set_config('search_path', 'public', true);
CREATE VIEW blindspot.resolving AS SELECT EXISTS (SELECT FROM public.jobs WHERE (status = 'pending'
));
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
resolved := rtrim(pg_get_viewdef('blindspot.resolving'), ';');
DROP VIEW blindspot.resolving;
IF to_regproc('blindspot.pending_7b645a060d8c3d2f') IS NOT NULL THEN
    DROP FUNCTION blindspot.pending_7b645a060d8c3d2f();
END IF;
-- STABLE, so that it shares the snapshot of the statement that calls it.
EXECUTE format('CREATE FUNCTION blindspot.pending_7b645a060d8c3d2f() RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER '
    'SET search_path = pg_catalog, pg_temp AS %L', E'#variable_conflict use_column\nBEGIN RETURN (' || resolved || '); END');

IF to_regclass('blindspot.missed_at_7b645a060d8c3d2f') IS NULL THEN
    CREATE SEQUENCE blindspot.missed_at_7b645a060d8c3d2f;
END IF;
CREATE OR REPLACE FUNCTION blindspot.miss_7b645a060d8c3d2f() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    now_ms bigint := date_part('epoch', clock_timestamp()) * 1000;
BEGIN
    -- Commits that notify run one at a time, so a polling worker sends one miss a second.
    IF abs(now_ms - coalesce(pg_sequence_last_value('blindspot.missed_at_7b645a060d8c3d2f'), 0)) >= 1000 THEN
        IF current_setting('transaction_read_only') = 'off' THEN
            PERFORM setval('blindspot.missed_at_7b645a060d8c3d2f', now_ms);
        END IF;
        PERFORM blindspot.send(json_build_object('kind', 'miss', 'queue', 'jobs',
            'role', coalesce(nullif(current_setting('role'), 'none'), session_user),
            'application', current_setting('application_name'), 'stamp', blindspot.rules_stamp('jobs')));
    END IF;
EXCEPTION WHEN OTHERS THEN
    NULL;
END $body$;

-- Runs as its caller, with the caller's settings and search path.
CREATE OR REPLACE FUNCTION blindspot.canary_7b645a060d8c3d2f() RETURNS boolean
LANGUAGE plpgsql VOLATILE AS $body$
#variable_conflict use_column
DECLARE
    blindspot_blind boolean := false;
    blindspot_commands text;
BEGIN
    BEGIN
        IF pg_catalog.current_setting('transaction_isolation') <> 'read committed' THEN
            -- An old snapshot under new policies proves nothing, so only the privilege is tested.
            PERFORM FROM public.jobs WHERE false AND (status = 'pending'
);
        ELSIF pg_catalog.current_setting('transaction_read_only') = 'off' THEN
            blindspot_blind := blindspot.pending_7b645a060d8c3d2f() AND NOT EXISTS (SELECT FROM (SELECT FROM public.jobs WHERE (status = 'pending'
)) blindspot_job JOIN (SELECT OFFSET 0) blindspot_once ON blindspot.stop_at_first_job() FOR UPDATE OF blindspot_job SKIP LOCKED);
        ELSE
            blindspot_blind := blindspot.pending_7b645a060d8c3d2f() AND NOT EXISTS (SELECT FROM public.jobs WHERE (status = 'pending'
));
        END IF;
    EXCEPTION
        WHEN SQLSTATE 'BS001' OR feature_not_supported OR wrong_object_type THEN
            NULL;
        WHEN OTHERS THEN
            -- The error is this session's own only if the same condition works for the watcher.
            BEGIN
                blindspot_blind := (SQLSTATE ~ '^(21|22|P0|42501|42704|42P17)')
                    AND blindspot.pending_7b645a060d8c3d2f() IS NOT NULL;
            EXCEPTION WHEN OTHERS THEN
                NULL;
            END;
            IF NOT blindspot_blind THEN
                RAISE WARNING 'the canary of queue jobs cannot tell (SQLSTATE %)', SQLSTATE
                    USING HINT = 'If the job table has changed, update blindspot.yaml and run "blindspot install".';
                RETURN true;
            END IF;
    END;

    -- With or without jobs, it is blind if it never could obtain one.
    IF NOT blindspot_blind THEN
        blindspot_blind := false OR NOT pg_catalog.has_any_column_privilege('public.jobs'::pg_catalog.regclass, 'UPDATE');
    END IF;
    IF NOT blindspot_blind AND pg_catalog.row_security_active('public.jobs'::pg_catalog.regclass) THEN
        -- A letter for each command that a policy may pass, and "!" if a restrictive one is USING (false).
        SELECT coalesce(pg_catalog.string_agg(CASE WHEN polpermissive THEN polcmd::text ELSE '!' END, ''), '') INTO blindspot_commands
        FROM pg_catalog.pg_policy
        WHERE polrelid = 'public.jobs'::pg_catalog.regclass AND polcmd IN ('*', 'r', 'w')
          AND polpermissive <> (polqual::text LIKE '{CONST %' AND pg_catalog.pg_get_expr(polqual, 0) = 'false')
          AND EXISTS (SELECT FROM pg_catalog.unnest(polroles) role WHERE role = 0 OR pg_catalog.pg_has_role(role, 'USAGE'));
        IF pg_catalog.strpos(blindspot_commands, '!') > 0
            OR pg_catalog.strpos(blindspot_commands, '*') = 0 AND (pg_catalog.strpos(blindspot_commands, 'r') = 0 OR pg_catalog.strpos(blindspot_commands, 'w') = 0) THEN
            -- Unless this transaction's snapshot is older than row security itself.
            SELECT relrowsecurity INTO blindspot_blind FROM pg_catalog.pg_class WHERE oid = 'public.jobs'::pg_catalog.regclass;
        END IF;
    END IF;

    IF blindspot_blind THEN
        PERFORM blindspot.miss_7b645a060d8c3d2f();
        RETURN false;
    END IF;
    RETURN true;
END $body$;


CREATE OR REPLACE FUNCTION blindspot.canary(queue text) RETURNS boolean
LANGUAGE plpgsql VOLATILE COST 10000 AS $body$
BEGIN
    IF queue = 'jobs' THEN RETURN blindspot.canary_7b645a060d8c3d2f(); END IF;
    RAISE invalid_parameter_value USING MESSAGE = pg_catalog.format('blindspot watches no queue named %L', queue),
        HINT = 'Use the name in blindspot.yaml, and run "blindspot install" after adding a queue.';
END $body$;

IF to_regclass('blindspot.canary') IS NULL THEN
    -- The function's cost has "queue = ..." tested first, so only that queue is probed.
    CREATE VIEW blindspot.canary AS
        SELECT queue FROM jsonb_object_keys(blindspot.queues()) queue
        WHERE CASE WHEN has_function_privilege(blindspot.queues() #>> ARRAY[queue, 'canary'], 'EXECUTE') THEN blindspot.canary(queue) END;
END IF;

IF to_regclass('blindspot.gate_074a50ba127d4b76') IS NULL THEN
    -- When a notice last went out. A sequence is shared memory outside any transaction.
    CREATE SEQUENCE blindspot.gate_074a50ba127d4b76;
END IF;
-- SET search_path would be most of what an insert pays for. Instead every
-- function, operator and type is named with its schema, and no column with its
-- table: once that column had gone, "job.id" would call a function id(job).
CREATE OR REPLACE FUNCTION blindspot.inserted_074a50ba127d4b76() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER AS $body$
#variable_conflict use_column
DECLARE
    blindspot_now pg_catalog.int8 := pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) OPERATOR(pg_catalog.*) 1000;
    blindspot_keys pg_catalog.json;
BEGIN
    -- Commits that notify run one at a time, so most inserts stop here.
    IF pg_catalog.abs(blindspot_now OPERATOR(pg_catalog.-) pg_catalog.pg_sequence_last_value('blindspot.gate_074a50ba127d4b76'))
        OPERATOR(pg_catalog.<) 50 THEN
        RETURN NULL;
    END IF;
    IF NOT EXISTS (SELECT FROM inserted) THEN
        RETURN NULL;
    END IF;
    PERFORM pg_catalog.setval('blindspot.gate_074a50ba127d4b76', blindspot_now);
    BEGIN
        -- concat() runs no cast that another role could have defined.
        blindspot_keys := pg_catalog.to_json(ARRAY(SELECT ARRAY[pg_catalog.concat("id")] FROM inserted blindspot_job LIMIT 20));
    EXCEPTION WHEN OTHERS THEN
        NULL; -- a key column has gone; a notice without keys still starts a look
    END;
    PERFORM blindspot.send(pg_catalog.json_build_object('kind', 'insert', 'table', 'public.jobs', 'gate', blindspot_now,
        'columns', ARRAY['id']::pg_catalog.text[],
        'keys', CASE WHEN pg_catalog.octet_length(blindspot_keys::pg_catalog.text) OPERATOR(pg_catalog.<) 4000 THEN blindspot_keys END));
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL; -- nothing here is worth failing an INSERT for
END $body$;


-- Start from nothing: default privileges and earlier installs may have granted more.
FOR item IN
    SELECT DISTINCT object, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
    FROM (
        SELECT 'SCHEMA blindspot', nspowner, nspacl FROM pg_namespace WHERE nspname = 'blindspot'
        UNION ALL
        SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class WHERE relnamespace = 'blindspot'::regnamespace
        UNION ALL
        SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc WHERE pronamespace = 'blindspot'::regnamespace
    ) objects (object, owner, acl), aclexplode(acl)
    WHERE grantee <> owner AND pg_has_role(owner, 'USAGE')
LOOP
    EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', item.object, item.grantee);
END LOOP;

-- pg_dump reads every sequence, whoever runs it. These hold only the time of the last notice.
GRANT USAGE ON SCHEMA blindspot TO PUBLIC;
GRANT SELECT ON ALL SEQUENCES IN SCHEMA blindspot TO PUBLIC;

GRANT EXECUTE ON FUNCTION blindspot.listen(), blindspot.send_test(text), blindspot.status(), blindspot.rules_stamp(text) TO "watcher";
GRANT SELECT ON blindspot.canary TO "worker";
GRANT EXECUTE ON FUNCTION blindspot.canary(text), blindspot.queues(), blindspot.stop_at_first_job() TO "worker";

-- "Is anything pending?" is asked as the watcher where possible: it is known to
-- see every job, and has fewer rights to lend than whoever installs.
GRANT CREATE ON SCHEMA blindspot TO "watcher";
GRANT EXECUTE ON FUNCTION blindspot.canary_7b645a060d8c3d2f(), blindspot.pending_7b645a060d8c3d2f(), blindspot.miss_7b645a060d8c3d2f() TO "worker";
IF pg_has_role('watcher', CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END) THEN
    ALTER FUNCTION blindspot.pending_7b645a060d8c3d2f() OWNER TO "watcher";
ELSIF row_security_active('public.jobs') OR NOT has_any_column_privilege('public.jobs', 'SELECT') THEN
    RAISE WARNING 'the canary of queue jobs can miss hidden jobs, because % cannot see them all; run GRANT % TO %, install again, and revoke it',
        quote_ident(current_user), quote_ident('watcher'), quote_ident(current_user);
END IF;
FOR item IN SELECT rolname FROM pg_roles, pg_namespace n
            WHERE rolname = ANY (ARRAY['watcher']::pg_catalog.text[]) AND n.nspname = 'blindspot' AND n.nspowner <> pg_roles.oid LOOP
    EXECUTE format('REVOKE CREATE ON SCHEMA blindspot FROM %I', item.rolname);
END LOOP;


-- The job tables are locked last, and only where a trigger has to change.
FOR item IN
    SELECT tgrelid::regclass AS job_table, tgname FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
    WHERE p.pronamespace = 'blindspot'::regnamespace AND tgparentid = 0
      AND (current_setting('max_prepared_transactions') <> '0' OR p.proname || ' ' || tgrelid::regclass <> ALL (ARRAY['inserted_074a50ba127d4b76 public.jobs']::pg_catalog.text[]))
    ORDER BY tgrelid
LOOP
    -- Without this, dropping a partitioned table's trigger deadlocks with inserts.
    EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', item.job_table);
    EXECUTE format('DROP TRIGGER %I ON %s', item.tgname, item.job_table);
END LOOP;
FOR item IN
    SELECT object FROM (
        SELECT 'FUNCTION ' || oid::regprocedure, proname FROM pg_proc WHERE pronamespace = 'blindspot'::regnamespace
        UNION ALL
        SELECT 'SEQUENCE ' || oid::regclass, relname FROM pg_class WHERE relnamespace = 'blindspot'::regnamespace AND relkind = 'S'
    ) objects (object, name)
    WHERE substring(name, '^[a-z_]+_([0-9a-f]{16})$') <> ALL (ARRAY['7b645a060d8c3d2f', '074a50ba127d4b76']::pg_catalog.text[]) AND name ~ '_[0-9a-f]{16}$'
LOOP
    EXECUTE 'DROP ' || item.object;
END LOOP;

IF current_setting('max_prepared_transactions') <> '0' THEN
    RAISE WARNING 'left the triggers out, because max_prepared_transactions is above 0 and a transaction that has notified cannot be prepared; sweeps will do the watching';
ELSE
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = 'blindspot.inserted_074a50ba127d4b76'::regproc AND tgrelid = 'public.jobs'::regclass) THEN
        CREATE OR REPLACE TRIGGER blindspot_notice AFTER INSERT ON public.jobs REFERENCING NEW TABLE AS inserted
            FOR EACH STATEMENT EXECUTE FUNCTION blindspot.inserted_074a50ba127d4b76();
    END IF;
    FOR item IN SELECT tgrelid::regclass AS job_table, tgname FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
                WHERE p.pronamespace = 'blindspot'::regnamespace AND tgenabled NOT IN ('O', 'A') LOOP
        EXECUTE format('ALTER TABLE %s ENABLE TRIGGER %I', item.job_table, item.tgname);
    END LOOP;
END IF;

PERFORM set_config('lock_timeout', own_lock_timeout, true);
PERFORM set_config('search_path', own_search_path, true);

END $blindspot$;
