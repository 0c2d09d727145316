-- Observes the polls of one table. The detector asks about one waiting job of a
-- queue by storing its place on disk, which is none of the job's values.
DECLARE
    sequence text;
BEGIN
FOREACH sequence IN ARRAY {{.Sequences}} LOOP
    IF to_regclass('blindspot.' || sequence) IS NULL THEN
        EXECUTE format('CREATE SEQUENCE blindspot.%I MINVALUE 0', sequence);
    END IF;
END LOOP;

-- A job of 0 withdraws the question. Unless they are renewed, all of them expire.
CREATE OR REPLACE FUNCTION blindspot.ask_{{.ID}}(queue_id text, job_table oid, job bigint, cost_ms bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {{.Body}}
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('blindspot ask {{.ID}}'));
    PERFORM setval('blindspot.asked_table_' || queue_id, job_table::bigint), setval('blindspot.asked_job_' || queue_id, job),
        CASE WHEN job > 0 THEN setval('blindspot.asked_cost_{{.ID}}', cost_ms) END;
    PERFORM setval('blindspot.asked_until_{{.ID}}', coalesce(max(date_part('epoch', clock_timestamp()) * 1000 + {{.AskMillis}})::bigint, 0))
    FROM unnest({{.QueueIDs}}) id WHERE pg_sequence_last_value('blindspot.asked_job_' || id) > 0;
END {{.Body}};

-- Returns the open questions if the running statement is a poll that has time for them.
-- Any role may call it, and it reads no job.
CREATE OR REPLACE FUNCTION blindspot.questions_{{.ID}}(relation oid, stack text)
RETURNS TABLE (queue text, job_table oid, job bigint, took boolean, lookup text, places tid[], path text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' AS {{.Body}}
DECLARE
    time_limit interval := current_setting('statement_timeout');
    relation_name text := (parse_ident(relation::regclass::text))[2];
    source text;
    search text;
    pending text;
    partition_bounds text;
BEGIN
    -- A cancel cannot be caught, and under SERIALIZABLE even a read can fail a transaction.
    IF time_limit > '0' AND time_limit - '50 ms' < 3 * (
            clock_timestamp() - statement_timestamp() + pg_sequence_last_value('blindspot.asked_cost_{{.ID}}') * interval '1 ms')
        OR current_setting('transaction_isolation') = 'serializable' THEN
        RETURN;
    END IF;
    source := left(current_query(), {{.MaxText}});
    IF strpos(stack, E'\n') > 0 THEN
        SELECT concat_ws(';', source, left(string_agg(coalesce(pg_get_function_sqlbody(oid), prosrc), ';'), {{.MaxText}}),
            -- Dynamic SQL shows only here. The closing quote of each statement ends it.
            replace(left(stack, {{.MaxText}}), E'"\n', E'\n;')) INTO source
        FROM pg_proc WHERE proname = ANY (ARRAY(
            SELECT match[1]::name FROM regexp_matches(left(stack, {{.MaxText}}), E'\\n(?:PL/pgSQL|SQL) function (?:[^\\s(]+\\.)?"?(\\w+)', 'g') match));
    END IF;
    source := lower(source COLLATE "C");
    IF strpos(source, 'for') > 0 THEN
        SELECT string_agg(substring(statement, {{.Search}}), ' ') INTO search FROM string_to_table({{.Code "source"}}, ';') statement
        WHERE strpos(statement, lower(relation_name COLLATE "C")) > 0 AND {{.IsClaim "statement"}};
    END IF;
    IF search IS NULL THEN
        RETURN;
    END IF;

    -- The counts include the session's last few transactions, but an empty poll has no transaction ID.
    took := pg_current_xact_id_if_assigned() IS NOT NULL AND EXISTS (
        WITH RECURSIVE family (oid) AS (SELECT relation UNION ALL SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
        SELECT FROM family WHERE pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid) > 0);
    FOR queue, pending, job_table, job IN
        SELECT name, condition, pg_sequence_last_value('blindspot.asked_table_' || id), pg_sequence_last_value('blindspot.asked_job_' || id)
        FROM unnest({{.QueueNames}}, {{.Conditions}}, {{.QueueIDs}}) queues (name, condition, id) ORDER BY random()
    LOOP
        CONTINUE WHEN coalesce(job, 0) = 0;
        -- A statement that names few of the columns of `pending` is after other rows, as a clean-up is.
        CONTINUE WHEN (SELECT 2 * count(*) FILTER (WHERE strpos(search, lower(attname)) > 0) < count(*) FROM pg_attribute
            WHERE attrelid = relation AND attnum > 0 AND lower(attname) = ANY (regexp_split_to_array(pending, E'\\W+')));
        lookup := NULL;
        -- The poll says nothing of a job in another partition, or of one that its snapshot may be too old for.
        IF (job_table = relation OR relation IN (SELECT pg_partition_ancestors(job_table)))
            AND (current_setting('transaction_isolation') = 'read committed'
                OR date_part('epoch', now()) * 1000 > pg_sequence_last_value('blindspot.asked_until_{{.ID}}') - {{.AskMillis}}) THEN
            -- The bounds keep the lookup from opening every partition.
            partition_bounds := CASE WHEN job_table <> relation THEN pg_get_partition_constraintdef(job_table) END;
            lookup := format({{literal .Lookup}}, relation::regclass, job_table, coalesce(partition_bounds, 'true'));
            -- Their operators have no schema, so a caller's path must not apply where the rights are another role's.
            path := CASE WHEN partition_bounds IS NOT NULL AND current_user <> coalesce(nullif(current_setting('role'), 'none'), session_user)
                THEN 'pg_catalog, pg_temp' END;
            -- The job comes first. The rows beside it show whether the session obtains anything at all.
            places := ARRAY(
                SELECT CASE WHEN line + step > 0 THEN format('(%s,%s)', block, line + step) ELSE format('(%s,%s)', block - 1, -step) END::tid
                FROM (SELECT job >> 16, job & 65535) place (block, line), unnest('{0,-1,1,-2,2,-3,3,-6,6,-12,12,-24,24}'::int[]) step
                WHERE (line + step > 0 OR block > 0) AND (step = 0 OR NOT took) ORDER BY abs(step));
        END IF;
        RETURN NEXT;
    END LOOP;
END {{.Body}};

-- Any role may call this, since the worker's real role is not known in advance. It
-- does nothing unless its caller is the trigger.
CREATE OR REPLACE FUNCTION blindspot.answer_{{.ID}}(queue text, relation oid, job_table oid, job bigint, outcome text, took boolean, acting name)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' AS {{.Body}}
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    IF split_part(stack, E'\n', 2) !~ '^[^"«»(]*[^[:alnum:]_$]blindspot[.]polled_{{.ID}}[(][)]' THEN
        RETURN false;
    END IF;
    PERFORM setval(CASE WHEN pg_current_xact_id_if_assigned() IS NULL THEN 'blindspot.polled_at_{{.ID}}' ELSE 'blindspot.claimed_at_{{.ID}}' END,
        (date_part('epoch', clock_timestamp()) * 1000)::bigint);
    PERFORM blindspot.send((blindspot.session(relation, {{.Settings}}) || jsonb_build_object('kind', 'poll', 'queue', queue,
        'job_table', job_table::bigint, 'job', job, 'outcome', outcome, 'took', took, 'acting', acting))::json);
    RETURN true;
END {{.Body}};

-- Runs in the worker's session, with its role, settings and search path. So every
-- function, operator and type is named with its schema. Even reading a sequence can wait for a lock.
CREATE OR REPLACE FUNCTION blindspot.polled_{{.ID}}() RETURNS trigger
LANGUAGE plpgsql SET lock_timeout = '10ms' AS {{.Body}}
BEGIN
    IF (pg_catalog.pg_sequence_last_value('blindspot.asked_until_{{.ID}}') OPERATOR(pg_catalog.>) 0) IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    DECLARE
        now_ms pg_catalog.int8 := pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) OPERATOR(pg_catalog.*) 1000;
        -- Empty polls have a throttle of their own, so that they cannot crowd out those that take a job.
        throttle pg_catalog.regclass := CASE WHEN pg_catalog.pg_current_xact_id_if_assigned() IS NULL
            THEN 'blindspot.polled_at_{{.ID}}'::pg_catalog.regclass ELSE 'blindspot.claimed_at_{{.ID}}'::pg_catalog.regclass END;
        stack pg_catalog.text;
        question pg_catalog.record;
        place pg_catalog.tid;
        outcome pg_catalog.text;
        deadline pg_catalog.timestamptz;
        answered pg_catalog.bool;
    BEGIN
        IF now_ms OPERATOR(pg_catalog.>) pg_catalog.pg_sequence_last_value('blindspot.asked_until_{{.ID}}')
            OR pg_catalog.abs(now_ms OPERATOR(pg_catalog.-) pg_catalog.pg_sequence_last_value(throttle)) OPERATOR(pg_catalog.<) {{.ThrottleMillis}} THEN
            RETURN NULL;
        END IF;
        GET DIAGNOSTICS stack = PG_CONTEXT;
        -- Most requests stop here: they are in no function, and lock nothing.
        IF pg_catalog.strpos(stack, E'\n') OPERATOR(pg_catalog.=) 0
            AND pg_catalog.left(pg_catalog.current_query(), {{.MaxText}}) OPERATOR(pg_catalog.!~*) E'for\\s' THEN
            RETURN NULL;
        END IF;
        FOR question IN SELECT * FROM blindspot.questions_{{.ID}}(TG_RELID, stack) LOOP
            deadline := coalesce(deadline, pg_catalog.clock_timestamp() OPERATOR(pg_catalog.+) '10 ms'::pg_catalog.interval);
            outcome := 'unknown';
            IF question.lookup IS NOT NULL THEN
                -- This block always ends in an error, which undoes its settings and whatever a policy did.
                BEGIN
                    PERFORM pg_catalog.set_config('client_min_messages', 'error', true),
                        pg_catalog.set_config('enable_seqscan', 'off', true), pg_catalog.set_config('enable_tidscan', 'on', true),
                        pg_catalog.set_config('jit', 'off', true),
                        pg_catalog.set_config('search_path', coalesce(question.path, pg_catalog.current_setting('search_path')), true);
                    outcome := 'obtained';
                    FOREACH place IN ARRAY question.places LOOP
                        EXECUTE question.lookup USING place;
                        outcome := 'others';
                        EXIT WHEN pg_catalog.clock_timestamp() OPERATOR(pg_catalog.>) deadline;
                    END LOOP;
                    outcome := 'missed';
                    RAISE SQLSTATE 'BS001';
                EXCEPTION
                    WHEN SQLSTATE 'BS001' THEN
                        NULL;
                    WHEN OTHERS THEN
                        outcome := 'unknown';
                END;
            END IF;
            answered := blindspot.answer_{{.ID}}(question.queue, TG_RELID, question.job_table, question.job, outcome, question.took, current_user);
            EXIT WHEN pg_catalog.clock_timestamp() OPERATOR(pg_catalog.>) deadline;
        END LOOP;
    END;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL; -- No error here may fail the UPDATE or DELETE.
END {{.Body}};
END
