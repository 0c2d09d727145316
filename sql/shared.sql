-- client_min_messages keeps trace_notify from showing the channel to the caller.
-- lock_timeout keeps an insert from waiting for a refresh of the channel.
CREATE OR REPLACE FUNCTION blindspot.send(notice json) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error SET lock_timeout = '10ms' AS {{.Body}}
DECLARE
    backlog float := pg_notification_queue_usage();
BEGIN
    -- A hung listener is normally ended by its own time limits, but those do not
    -- reach a server that is stuck writing to a full Unix socket.
    IF backlog > 0.00001 THEN
        BEGIN
            PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE usename = ANY ({{.WatcherNames}}) AND client_port = -1 AND query LIKE 'SELECT %blindspot%'
              AND state = 'idle' AND wait_event = 'ClientWrite' AND state_change < clock_timestamp() - interval '20 s';
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END IF;
    -- A full queue fails commits, and a transaction that has notified cannot be prepared.
    IF backlog < 0.01 AND (current_setting('max_prepared_transactions') = '0' OR notice ->> 'kind' = 'test') THEN
        PERFORM pg_notify(name, notice::text) FROM blindspot.channel;
    END IF;
END {{.Body}};

-- Describes the session that has missed a job. Of the given settings, and those that the
-- relation's policies and their functions read, it says only which are unset.
CREATE OR REPLACE FUNCTION blindspot.session(relation oid, settings text[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' AS {{.Body}}
BEGIN
    settings := settings || ARRAY(
        SELECT lower(match[1]) FROM pg_policy p, LATERAL (
            SELECT pg_get_expr(polqual, polrelid)
            UNION ALL SELECT coalesce(pg_get_function_sqlbody(f.oid), prosrc) FROM pg_depend JOIN pg_proc f ON f.oid = refobjid
            WHERE classid = 'pg_policy'::regclass AND objid = p.oid AND refclassid = 'pg_proc'::regclass) rules (source),
            regexp_matches(source, 'current_setting *[(] *''([[:alnum:]_]+[.][[:alnum:]_.]+)''', 'gi') match
        WHERE polrelid = relation);
    RETURN jsonb_build_object('table', relation::regclass::text, 'application', current_setting('application_name'),
        'role', coalesce(nullif(current_setting('role'), 'none'), session_user),
        'unset', ARRAY(SELECT DISTINCT name FROM unnest(settings) name WHERE coalesce(current_setting(name, true), '') = '' ORDER BY name LIMIT 32));
END {{.Body}};

-- Returns a table and its partitions. Unlike pg_partition_tree(), it locks none of them.
CREATE OR REPLACE FUNCTION blindspot.family(job_table text) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS {{.Body}}
BEGIN
    RETURN QUERY WITH RECURSIVE family (oid) AS (
        SELECT to_regclass(job_table)::oid
        UNION ALL SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
        WHERE (SELECT relispartition AND relkind <> 'f' FROM pg_class c WHERE c.oid = inhrelid))
    SELECT oid::regclass FROM family;
END {{.Body}};

-- The channel appears in no query's text, so pg_stat_activity does not show it.
CREATE OR REPLACE FUNCTION blindspot.listen() RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS {{.Body}}
DECLARE
    secret text := (SELECT name FROM blindspot.channel);
BEGIN
    EXECUTE format('LISTEN %I', secret);
    RETURN encode(sha256(secret::bytea), 'hex');
END {{.Body}};

CREATE OR REPLACE FUNCTION blindspot.send_test(token text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {{.Body}}
BEGIN
    PERFORM blindspot.send(json_build_object('kind', 'test', 'token', left(token, 64)));
END {{.Body}};

-- The catalog's statistics are stale just after partitions are made, and a scan for each would be slow.
CREATE OR REPLACE FUNCTION blindspot.status() RETURNS json
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS {{.Body}}
BEGIN
    RETURN json_build_object(
        'version', blindspot.version(),
        'installation', (SELECT xmin::text FROM pg_proc WHERE oid = 'blindspot.version'::regproc),
        'prepared_transactions', current_setting('max_prepared_transactions') <> '0',
        'queues', (
            SELECT json_object_agg(name, json_build_object(
                'digest', q.digest,
                'trigger', CASE WHEN q.job_table = ANY (t.tables) THEN CASE WHEN t.enabled THEN 'enabled' ELSE 'disabled' END ELSE 'missing' END,
                'poll_trigger', q.poll_trigger_id <> '',
                'relations', (
                    SELECT json_build_object('all', count(*), 'observed', count(*) FILTER (WHERE EXISTS (
                        SELECT FROM pg_trigger WHERE tgrelid = relation AND tgname = ('blindspot_poll_' || q.poll_trigger_id)::name AND tgenabled IN ('O', 'A'))))
                    FROM blindspot.family(q.job_table) relation),
                'gate', pg_sequence_last_value(to_regclass('blindspot.gate_' || q.trigger_id))))
            FROM jsonb_each(blindspot.queues()) each (name, facts)
            CROSS JOIN jsonb_to_record(facts) q (digest text, job_table text, trigger_id text, poll_trigger_id text)
            LEFT JOIN (
                SELECT tgfoid, array_agg(tgrelid::regclass::text) FILTER (WHERE tgparentid = 0 AND NOT tgname ^@ 'blindspot_insert_') AS tables,
                    bool_and(tgenabled IN ('O', 'A') OR {{.Redundant}}) AS enabled
                FROM pg_trigger t WHERE tgname ~ '^blindspot_(notice$|row_|insert_)' GROUP BY tgfoid
            ) t ON t.tgfoid = to_regproc('blindspot.inserted_' || q.trigger_id)));
END {{.Body}};

-- Returns the SQLSTATE with which a queue's canary fails, or NULL if it works. It reads no job.
CREATE OR REPLACE FUNCTION blindspot.canary_error(id text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS {{.Body}}
BEGIN
    PERFORM name::regproc FROM unnest(ARRAY['blindspot.canary_' || id, 'blindspot.miss_' || id, 'blindspot.stop_at_first_job']) name;
    EXECUTE format('SELECT blindspot.%I(true)', 'pending_' || id);
    RAISE SQLSTATE 'BS001'; -- Leaving by an error releases the job table's lock.
EXCEPTION WHEN OTHERS THEN
    RETURN nullif(SQLSTATE, 'BS001');
END {{.Body}};

-- This is sent with each miss, so that the detector can tell a worker whose session is
-- wrong from one that polled between two statements of a migration.
CREATE OR REPLACE FUNCTION blindspot.rules_stamp(queue text) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {{.Body}}
DECLARE
    jobs oid := to_regclass(blindspot.queues() #>> ARRAY[queue, 'job_table']);
BEGIN
    RETURN sum(hashtext(version)) FROM (
        SELECT concat(relrowsecurity, relforcerowsecurity, relowner, relacl) FROM pg_class WHERE oid = jobs
        UNION ALL SELECT xmin::text FROM pg_policy WHERE polrelid = jobs
        UNION ALL SELECT xmin::text FROM pg_auth_members) rules (version);
END {{.Body}};

-- Ends a probe at the first job that it could claim, before that job is locked.
CREATE OR REPLACE FUNCTION blindspot.stop_at_first_job() RETURNS boolean
LANGUAGE plpgsql VOLATILE COST 10000 SET search_path = pg_catalog, pg_temp AS {{.Body}}
BEGIN
    RAISE SQLSTATE 'BS001';
END {{.Body}};
