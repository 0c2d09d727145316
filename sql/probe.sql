-- These functions have no rights of their own. A probe function calls them as the role that
-- owns it, and passes `target`, which install fixed. Only `request` and `keys` are the watcher's.

-- Returns a condition that a request puts together from parts of the caller's policies.
CREATE OR REPLACE FUNCTION blindspot.probe_condition(target jsonb, job_table oid, request jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS {{.Body}}
DECLARE
    parts text[] := ARRAY(SELECT jsonb_array_elements_text(request -> 'parts'));
    part text;
    unquoted text;
BEGIN
    IF request ->> 'condition' !~ '^([ ()]|AND|OR|true|false|[(]%s[)])+$' THEN
        RAISE SQLSTATE 'BS003' USING MESSAGE = 'a probe may join parts of policies only by AND and OR';
    END IF;
    FOREACH part IN ARRAY parts LOOP
        unquoted := regexp_replace(part, '''[^'']*''|"[^"]*"', ' ', 'g');
        WHILE unquoted ~ '[(][^()]*[)]' LOOP
            unquoted := regexp_replace(unquoted, '[(][^()]*[)]', ' ', 'g') || coalesce(substring(unquoted, '[''"$;]|--|/[*]'), '');
        END LOOP;
        -- A part must be complete in itself, so that two of them cannot combine into something new.
        IF unquoted ~ '[''"$;()]|--|/[*]' OR NOT EXISTS (
            SELECT FROM pg_policy p, LATERAL (
                VALUES (pg_get_expr(polqual, polrelid)), (pg_get_expr(polwithcheck, polrelid))
                UNION ALL SELECT format('%s.%I IS NULL', target ->> 'alias', attname)
                FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
                WHERE classid = p.tableoid AND objid = p.oid AND refobjid = polrelid) allowed (source)
            WHERE polrelid IN (SELECT job_table UNION ALL SELECT inhparent FROM pg_inherits WHERE inhrelid = job_table)
              AND EXISTS (SELECT FROM unnest(polroles) role WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
              AND strpos(regexp_replace(source, '[[:space:]]', '', 'g'), regexp_replace(part, '[[:space:]]', '', 'g')) > 0)
        THEN
            RAISE SQLSTATE 'BS003' USING MESSAGE = 'a probe may evaluate only parts of the policies that apply to it';
        END IF;
    END LOOP;
    RETURN format(request ->> 'condition', VARIADIC parts);
END {{.Body}};

-- Returns a FROM item with one row, which each of the request's versions computes from the one before.
CREATE OR REPLACE FUNCTION blindspot.probe_row(target jsonb, job_table oid, request jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS {{.Body}}
DECLARE
    computed text;
    version jsonb;
    selected text;
    allowed boolean;
BEGIN
    FOR version IN SELECT jsonb_array_elements(request -> 'versions') LOOP
        SELECT string_agg(format('CAST((%s%s) AS %s)%s AS %I',
                   coalesce(expression, 'blindspot_values ->> ' || supplied, format('%s.%I', target ->> 'alias', name)), chr(10),
                   format_type(atttypid, atttypmod), ' COLLATE ' || nullif(nullif(attcollation, 0), 100)::regcollation, name), ', '),
               bool_and(attname IS NOT NULL
                   AND (supplied IS NULL OR has_column_privilege(session_user, job_table, attnum, 'SELECT'))
                   AND (expression IS NULL OR expression IN ('NULL', coalesce(pg_get_expr(adbin, adrelid), 'NULL'))
                        OR coalesce(target -> 'writes' -> name ? expression, false)))
        INTO selected, allowed
        FROM jsonb_to_recordset(version) wanted (name text, expression text, supplied int)
        LEFT JOIN pg_attribute ON attrelid = job_table AND attname = name::name AND attnum > 0
        LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum;
        IF NOT allowed THEN
            RAISE SQLSTATE 'BS003' USING MESSAGE = 'a probe may compute only the configured writes, on columns that the watcher may read';
        END IF;
        computed := format('(SELECT %s%s OFFSET 0) %s', selected, ' FROM ' || computed, target ->> 'alias');
    END LOOP;
    RETURN coalesce(computed, '(SELECT) blindspot_row');
END {{.Body}};

-- Returns the statement that answers a request. Its parameters are the keys or the two ends of
-- a key range, the two ends of a block range, and the supplied values.
CREATE OR REPLACE FUNCTION blindspot.probe_statement(target jsonb, request jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS {{.Body}}
DECLARE
    reads text := target ->> 'from';
    condition text := coalesce(request ->> 'rows', 'true');
    job_table oid;
    key record;
    claim text;
BEGIN
    IF condition <> 'true' AND NOT target -> 'conditions' ? condition THEN
        RAISE SQLSTATE 'BS003' USING MESSAGE = 'a probe may use only the configured conditions';
    END IF;
    -- The owner need have no right to the table's schema, or to that of a key's type.
    SELECT c.oid INTO job_table FROM parse_ident(target ->> 'table') part, pg_class c
    WHERE relname = part[2]::name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = part[1]::name);
    SELECT count(*) AS columns, format('(%s)', string_agg(value, ', ' ORDER BY place)) AS row,
        min(type) AS only_type, string_agg(value || '::text', ', ' ORDER BY place) AS texts,
        string_agg(format('pg_catalog.unnest($1[%s:%1$s]::%s[])', place, type), ', ' ORDER BY place) AS arrays,
        string_agg('blindspot_' || place, ', ' ORDER BY place) AS names,
        string_agg(format('(blindspot_values ->> %s)::%s', place - 1, type), ', ' ORDER BY place) AS supplied
    INTO key
    FROM jsonb_array_elements_text(target -> 'key') WITH ORDINALITY configured (name, place), LATERAL (
        SELECT format('%s.%I%s', target ->> 'alias', attname, CASE WHEN NOT named THEN '::text' END),
            CASE WHEN named THEN format_type(t.oid, -1) ELSE 'text' END
        FROM pg_attribute, LATERAL (SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_type WHERE oid = atttypid OFFSET 0) base (oid),
            LATERAL (SELECT oid, has_schema_privilege(typnamespace, 'USAGE') AS named FROM pg_type WHERE oid = base.oid OFFSET 0) t
        WHERE attrelid = job_table AND attname = name::name OFFSET 0) found (value, type);

    IF request ->> 'action' = 'failing' THEN
        condition := format('NOT EXISTS (SELECT FROM %s WHERE %s)',
            blindspot.probe_row(target, job_table, request), blindspot.probe_condition(target, job_table, request));
        IF request ? 'by_key' THEN
            condition := format('EXISTS (SELECT FROM %s WHERE %s = (%s) AND %s OFFSET 0)', reads, key.row, key.supplied, condition);
        END IF;
        RETURN 'SELECT pg_catalog.json_agg(blindspot_place - 1) FROM pg_catalog.json_array_elements($4) '
            'WITH ORDINALITY blindspot_supplied (blindspot_values, blindspot_place) WHERE ' || condition;
    ELSIF request ->> 'action' = 'unseen' THEN
        condition := CASE key.columns
            WHEN 1 THEN format('(blindspot_1 IN (SELECT %s FROM %s WHERE %s AND %1$s = ANY ($1[1:1]::%4$s[]))) IS NOT TRUE', key.row, reads, condition, key.only_type)
            ELSE format('NOT EXISTS (SELECT FROM %s WHERE %s = (%s) AND %s)', reads, key.row, key.names, condition) END;
        RETURN format('SELECT pg_catalog.json_agg(blindspot_place - 1) FROM ROWS FROM (%s) WITH ORDINALITY blindspot_key (%s, blindspot_place) WHERE %s',
            key.arrays, key.names, condition);
    END IF;

    condition := concat_ws(' AND ', condition,
        CASE WHEN NOT request ? 'by_key' THEN NULL
             WHEN key.columns = 1 THEN format('%s = ANY ($1[1:1]::%s[])', key.row, key.only_type)
             ELSE format('%s IN (SELECT * FROM ROWS FROM (%s) blindspot_key)', key.row, key.arrays) END,
        CASE WHEN request ? 'after' THEN format('%s > $1[1][1]::%s', key.row, key.only_type) END,
        CASE WHEN request ? 'until' THEN format('%s <= $1[1][2]::%s', key.row, key.only_type) END,
        CASE WHEN request ? 'blocks' THEN 'ctid >= $2 AND ctid < $3' END,
        CASE WHEN request ? 'condition' THEN format('(%s)', blindspot.probe_condition(target, job_table, request)) END);
    claim := format('SELECT FROM (SELECT FROM %s WHERE %s) blindspot_job '
        'JOIN (SELECT OFFSET 0) blindspot_once ON pg_catalog.random() OPERATOR(pg_catalog.<) 0 FOR UPDATE OF blindspot_job SKIP LOCKED', reads, condition);
    CASE request ->> 'action'
    WHEN 'resolve' THEN RETURN format('SELECT pg_catalog.to_regclass(%L)::pg_catalog.oid', target ->> 'reads');
    WHEN 'count' THEN RETURN format('SELECT pg_catalog.count(*) FROM %s WHERE %s', reads, condition);
    WHEN 'checksum' THEN RETURN format('SELECT pg_catalog.concat_ws('' '', pg_catalog.count(*), pg_catalog.sum(pg_catalog.hashtid(ctid))) FROM %s WHERE %s', reads, condition);
    WHEN 'key_checksum' THEN RETURN format('SELECT pg_catalog.concat_ws('' '', pg_catalog.count(*), pg_catalog.sum(pg_catalog.hash_array(ARRAY[%s]))) FROM %s WHERE %s', key.row, reads, condition);
    WHEN 'keys' THEN RETURN format('SELECT pg_catalog.json_agg(ARRAY[%s]) FROM %s WHERE %s', key.texts, reads, condition);
    WHEN 'plan_select' THEN RETURN format('EXPLAIN (FORMAT JSON) SELECT FROM %s WHERE %s', reads, condition);
    WHEN 'plan_claim' THEN RETURN 'EXPLAIN (FORMAT JSON) ' || claim;
    WHEN 'count_claim' THEN RETURN 'EXPLAIN (ANALYZE, TIMING OFF, COSTS OFF, FORMAT JSON) ' || claim;
    ELSE RAISE SQLSTATE 'BS003' USING MESSAGE = 'a probe has no such action';
    END CASE;
END {{.Body}};

-- Reduces a query plan to its shape and its counts, since a filter can show a value.
CREATE OR REPLACE FUNCTION blindspot.probe_outline(node jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS {{.Body}}
BEGIN
    RETURN (
        SELECT jsonb_object_agg(key, CASE key WHEN 'Plans' THEN (SELECT jsonb_agg(blindspot.probe_outline(child)) FROM jsonb_array_elements(value) child) ELSE value END)
        FROM jsonb_each(node)
        WHERE key IN ('Node Type', 'Parent Relationship', 'Rows Removed by Join Filter', 'Plans')
           OR replace(value #>> ARRAY[]::text[], 'pg_catalog.', '') IN ('false', '(random() < ''0''::double precision)') AND key LIKE '% Filter');
END {{.Body}};

-- Raises an error again, without anything that may have come from a row. The hint says where it arose.
CREATE OR REPLACE FUNCTION blindspot.probe_error(code text, message text, context text, statement text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS {{.Body}}
DECLARE
    -- The statement is in the context unless the error points into its text.
    in_function boolean := split_part(context, statement, 1) ~ '\n' AND split_part(context, chr(10), 1) !~ 'blindspot[.]probe';
    origin text := CASE
        WHEN statement IS NULL OR strpos(context, statement) = 0 AND NOT in_function THEN 'statement'
        WHEN split_part(context, chr(10), 1) ~ '\mRAISE\M' AND in_function THEN 'raise'
        WHEN code = '42501' AND message LIKE 'query would be affected by row-level security%' THEN 'row_security'
        WHEN code = '42704' AND message LIKE 'unrecognized configuration parameter%' THEN 'setting'
        WHEN in_function THEN 'function'
        ELSE 'rules' END;
    shown boolean := origin = 'statement' AND code ~ '^(42|0A|3F|BS)' OR NOT in_function AND (
        origin = 'row_security' OR code = '42P17' OR code = '42501' AND message ~ '^permission denied for (table|view|materialized view|foreign table|function) ');
BEGIN
    RAISE USING ERRCODE = code, HINT = origin, SCHEMA = 'blindspot', MESSAGE = CASE WHEN shown THEN message ELSE '{{.Withheld}}' END;
END {{.Body}};

-- The search path is the worker's. The watcher may not choose it, since it decides what names mean.
PERFORM pg_catalog.set_config('search_path', NULL, true);
server_path := (SELECT setting FROM pg_catalog.pg_settings WHERE name = 'search_path' AND source IN ('configuration file', 'command line'));
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
EXECUTE format('CREATE OR REPLACE FUNCTION blindspot.probe_path(target jsonb) RETURNS text '
    'LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS %L', format({{.Body}}
BEGIN
    RETURN concat_ws(', ', nullif(coalesce(
        (SELECT substr(entry, 13) FROM parse_ident(target ->> 'claim_function') part, pg_proc, unnest(proconfig) entry
         WHERE proname = part[2]::name AND pronamespace = to_regnamespace(quote_ident(part[1])) AND starts_with(entry, 'search_path=') LIMIT 1),
        target ->> 'search_path',
        (SELECT substr(entry, 13) FROM pg_db_role_setting, unnest(setconfig) entry
         WHERE starts_with(entry, 'search_path=') AND setrole IN (0, to_regrole(quote_ident(target ->> 'login')))
           AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
         ORDER BY setrole = 0, setdatabase = 0 LIMIT 1),
        %L), ''), 'pg_temp');
END {{.Body}}, coalesce(server_path, '"$user", public')));

-- Answers a request. Whatever a policy's function writes, locks or sets is rolled back after each turn.
CREATE OR REPLACE FUNCTION blindspot.probe(target jsonb, request jsonb, keys text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
-- With other values of these, the server would tell the watcher what an error or a notice holds.
SET client_min_messages = error SET exit_on_error = off AS {{.Body}}
DECLARE
    action text := request ->> 'action';
    first tid := request -> 'blocks' ->> 0;
    last tid := request -> 'blocks' ->> 1;
    turns jsonb := request -> 'turns';
    supplied json;
    had_id boolean;
    statement text;
    path text;
    answer text;
    answers text[];
    harmful boolean;
    context text;
    unused text; -- an assignment is quicker than PERFORM
BEGIN
    FOR turn IN 0..coalesce(jsonb_array_length(turns), 1) - 1 LOOP
        BEGIN
            harmful := NULL;
            had_id := pg_current_xact_id_if_assigned() IS NOT NULL;
            IF pg_my_temp_schema() <> 0 THEN
                RAISE SQLSTATE 'BS003' USING MESSAGE = 'a session with temporary objects may not probe';
            ELSIF current_user IS DISTINCT FROM (target ->> 'role')::name THEN
                -- A restore without owners gives the function to the role that restores it.
                RAISE SQLSTATE 'BS003' USING MESSAGE = 'a probe may run only as the role that it was installed for';
            ELSIF turns IS NOT NULL AND (target ? 'tenant_setting' AND action IN ('keys', 'failing')) IS NOT TRUE THEN
                RAISE SQLSTATE 'BS003' USING MESSAGE = 'a probe may take turns only among configured tenants, and only to ask for keys or places';
            ELSIF turn = 0 THEN
                statement := blindspot.probe_statement(target, request);
                path := blindspot.probe_path(target);
            END IF;
            IF turns IS NOT NULL THEN
                unused := set_config(target ->> 'tenant_setting', turns -> turn ->> 'tenant', true);
            END IF;
            IF action = 'failing' THEN
                supplied := coalesce(turns -> turn, request) -> 'values';
                unused := set_config('transaction_read_only', 'on', true);
            ELSIF action LIKE '%claim' THEN
                unused := set_config('join_collapse_limit', '1', true);
            END IF;
            unused := set_config('search_path', path, true);
            EXECUTE statement INTO answer USING keys, first, last, supplied;
            unused := pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

            -- A transaction has an ID once it has written or locked a row. If it has written to no table, it has locked one.
            IF pg_current_xact_id_if_assigned() IS NULL THEN
                harmful := false;
            ELSE
                SELECT coalesce(bool_or(relation::regclass::text = target ->> 'jobs'), NOT had_id) INTO harmful FROM pg_locks
                WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock';
            END IF;
            RAISE SQLSTATE 'BS001';
        EXCEPTION WHEN OTHERS OR query_canceled OR assert_failure THEN
            IF harmful IS NULL OR SQLSTATE <> 'BS001' THEN
                GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
                PERFORM blindspot.probe_error(SQLSTATE, SQLERRM, context, statement);
            END IF;
        END;
        IF harmful THEN
            RAISE SQLSTATE '{{.Harmful}}' USING MESSAGE = 'a function that the policies call locks or writes jobs';
        END IF;
        answers[turn] := answer;
    END LOOP;
    IF turns IS NOT NULL THEN
        RETURN to_json(answers);
    ELSIF statement LIKE 'EXPLAIN%' THEN
        RETURN jsonb_build_array(jsonb_build_object('Plan', blindspot.probe_outline(answer::jsonb -> 0 -> 'Plan')));
    END IF;
    RETURN answer;
END {{.Body}};
