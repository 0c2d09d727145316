-- Queue {{.Name}}. PL/pgSQL bodies do not depend on the job table, so its
-- columns can still be renamed or dropped.
DECLARE
    resolved text;
    literal text;
BEGIN
-- A view resolves the condition's names once, now. The function then needs no
-- search path that others can write to.
BEGIN
    PERFORM set_config('search_path', {{literal .SearchPath}}, true);
    CREATE VIEW blindspot.resolving AS SELECT EXISTS (SELECT FROM {{.Table}} WHERE {{.Condition}});
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    resolved := rtrim(pg_get_viewdef('blindspot.resolving'), ';');
    RAISE SQLSTATE 'BS001'; -- Unlike DROP, this also frees the view's locks, of which the server has few.
EXCEPTION WHEN SQLSTATE 'BS001' THEN
    NULL;
END;
-- The view has also fixed each time literal in this session's time zone. Put back
-- the text as it was written, to be read in the worker's time zone.
FOR literal IN SELECT match[1] FROM regexp_matches({{literal .Config.Pending}}, {{literal `'((?:[^']|'')*)'`}}, 'g') match WHERE match[1] ~ '^ *[0-9]' LOOP
    BEGIN
        resolved := replace(resolved, format('%L::timestamp with time zone', literal::timestamptz), format('%L::text::timestamptz', literal));
    EXCEPTION WHEN data_exception THEN
        NULL; -- The literal is not a time.
    END;
END LOOP;
IF to_regproc('blindspot.pending_{{.ID}}') IS NOT NULL THEN
    DROP FUNCTION blindspot.pending_{{.ID}};
END IF;
-- Says whether any job is pending. It is STABLE, so that it shares the snapshot of
-- the statement that calls it. A dry run only checks that it could answer.
EXECUTE format('CREATE FUNCTION blindspot.pending_{{.ID}}(blindspot_dry_run boolean DEFAULT false) RETURNS boolean '
    'LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L', format({{.Body}}
#variable_conflict use_column
BEGIN
    IF NOT blindspot_dry_run THEN
        RETURN (%1$s);
    END IF;
    EXECUTE %1$L || ' LIMIT 0';
    IF current_user <> %2$L AND row_security_active(%3$L) THEN
        RAISE SQLSTATE 'BS002';
    END IF;
    RETURN NULL;
END {{.Body}}, resolved, {{literal .Watcher}}, {{literal .Table}}));

IF to_regclass('blindspot.missed_at_{{.ID}}') IS NULL THEN
    CREATE SEQUENCE blindspot.missed_at_{{.ID}};
END IF;
CREATE OR REPLACE FUNCTION blindspot.miss_{{.ID}}() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {{.Body}}
DECLARE
    now_ms bigint := date_part('epoch', clock_timestamp()) * 1000;
BEGIN
    -- Commits that notify run one at a time, so a polling worker sends one miss a second.
    IF abs(now_ms - coalesce(pg_sequence_last_value('blindspot.missed_at_{{.ID}}'), 0)) >= 1000 THEN
        IF current_setting('transaction_read_only') = 'off' THEN
            PERFORM setval('blindspot.missed_at_{{.ID}}', now_ms);
        END IF;
        PERFORM blindspot.send((blindspot.session(to_regclass({{literal .Table}}), {{.Settings}})
            || jsonb_build_object('kind', 'miss', 'queue', '{{.Name}}', 'stamp', blindspot.rules_stamp('{{.Name}}')))::json);
    END IF;
EXCEPTION WHEN OTHERS THEN
    NULL;
END {{.Body}};

-- Runs as its caller, with the caller's settings and search path.
CREATE OR REPLACE FUNCTION blindspot.canary_{{.ID}}() RETURNS boolean
LANGUAGE plpgsql VOLATILE AS {{.Body}}
#variable_conflict use_column
DECLARE
    blindspot_blind boolean := false;
    blindspot_relation pg_catalog.oid;
    blindspot_commands text;
    {{- if and .View .Updates}}
    blindspot_plan jsonb;
    {{- end}}
    {{- if .ClaimFunction}}
    blindspot_claimer pg_catalog.name;
    blindspot_callable boolean;
    blindspot_alike boolean;
    {{- end}}
BEGIN
    {{- if .ClaimFunction}}
    {{template "canary_function.sql" .}}
    {{- end}}
    <<blindspot_jobs>>
    BEGIN
        {{- if .ClaimFunction}}
        EXIT blindspot_jobs WHEN blindspot_blind OR NOT blindspot_alike;
        {{- end}}
        blindspot_relation := pg_catalog.to_regclass({{.Relation}});
        IF {{if .Tenants}}true{{else}}pg_catalog.current_setting('transaction_isolation') <> 'read committed'{{end}} THEN
            -- {{if .Tenants}}The pending jobs may be another tenant's{{else}}An old snapshot under new policies proves nothing{{end}}, so only the privilege is tested.
            PERFORM FROM {{.From}} WHERE false AND {{.Condition}};
        {{- if and .Updates (not .View)}}
        ELSIF pg_catalog.current_setting('transaction_read_only') = 'off' THEN
            blindspot_blind := blindspot.pending_{{.ID}}() AND NOT EXISTS ({{.LockFreeClaim}});
        {{- end}}
        ELSE
            blindspot_blind := blindspot.pending_{{.ID}}() AND NOT EXISTS (SELECT FROM {{.From}} WHERE {{.Condition}});
            {{- if and .View .Updates}}
            IF NOT blindspot_blind AND pg_catalog.current_setting('transaction_read_only') = 'off' AND blindspot.pending_{{.ID}}() THEN
                -- Some views lock rows by themselves, beneath the join.
                EXECUTE {{literal (print "EXPLAIN (FORMAT JSON) " .LockFreeClaim)}} INTO blindspot_plan;
                IF NOT blindspot_plan @? '$[0].Plan.Plans.** ? (@."Node Type" == "LockRows")' THEN
                    blindspot_blind := blindspot.pending_{{.ID}}() AND NOT EXISTS ({{.LockFreeClaim}});
                END IF;
            END IF;
            {{- end}}
        END IF;
    EXCEPTION
        WHEN SQLSTATE 'BS001' OR feature_not_supported OR wrong_object_type THEN
            NULL;
        WHEN OTHERS THEN
            -- The error is this session's own only if the same condition works for the watcher.
            BEGIN
                blindspot_blind := (SQLSTATE ~ '^(21|22|P0|42501|42704|42P17)'
                    {{- if and .Config.Reads (not .View)}} OR blindspot_relation IS NULL{{end}})
                    AND blindspot.pending_{{.ID}}() IS NOT NULL;
            EXCEPTION WHEN OTHERS THEN
                NULL;
            END;
            IF NOT blindspot_blind THEN
                -- An error would stop a healthy worker over a migration that did not affect it.
                -- The error's own text is left out, because it can quote a row.
                RAISE WARNING 'the canary of queue {{.Name}} cannot tell whether jobs are hidden (SQLSTATE %)', SQLSTATE
                    USING HINT = 'If the job table has changed, update blindspot.yaml and run "blindspot install".';
            END IF;
    END;

    IF NOT blindspot_blind AND blindspot_relation IS NULL THEN
        RETURN true;
    END IF;

    -- Whether or not jobs are pending, a session that could never obtain one is blind.
    IF NOT blindspot_blind THEN
        blindspot_blind := false
            {{- if .ClaimFunction}} OR NOT pg_catalog.has_any_column_privilege(blindspot_claimer, blindspot_relation, 'SELECT'){{end}}
            {{- if .Updates}} OR NOT pg_catalog.has_any_column_privilege({{.Claimer}}blindspot_relation, 'UPDATE'){{end}}
            {{- if .Deletes}} OR NOT pg_catalog.has_table_privilege({{.Claimer}}blindspot_relation, 'DELETE'){{end}}
            {{- if .WrittenColumns}} OR EXISTS (
                SELECT FROM pg_catalog.pg_attribute WHERE attrelid = blindspot_relation AND attname = ANY ({{.WrittenColumns}})
                AND NOT pg_catalog.has_column_privilege({{.Claimer}}attrelid, attnum, 'UPDATE')){{end}};
    END IF;
    IF NOT blindspot_blind AND {{if .ClaimFunction}}EXISTS (
        SELECT FROM pg_catalog.pg_class c, pg_catalog.pg_roles r
        WHERE c.oid = blindspot_relation AND r.rolname = blindspot_claimer AND c.relrowsecurity AND NOT (r.rolsuper OR r.rolbypassrls)
          AND (c.relforcerowsecurity OR NOT pg_catalog.pg_has_role(r.oid, c.relowner, 'USAGE'))
    ){{else}}pg_catalog.row_security_active(blindspot_relation){{end}} THEN
        -- Collect a letter for each command that some policy may allow, and "!" if a restrictive one is USING (false).
        SELECT coalesce(pg_catalog.string_agg(CASE WHEN polpermissive THEN polcmd::text ELSE '!' END, ''), '') INTO blindspot_commands
        FROM pg_catalog.pg_policy
        WHERE polrelid = blindspot_relation AND polcmd IN ('*', 'r'{{if .Updates}}, 'w'{{end}}{{if .Deletes}}, 'd'{{end}})
          AND polpermissive <> (polqual::text LIKE '{CONST %' AND pg_catalog.pg_get_expr(polqual, 0) = 'false')
          AND EXISTS (SELECT FROM pg_catalog.unnest(polroles) role WHERE role = 0 OR pg_catalog.pg_has_role({{.Claimer}}role, 'USAGE'));
        IF pg_catalog.strpos(blindspot_commands, '!') > 0
            OR pg_catalog.strpos(blindspot_commands, '*') = 0 AND (pg_catalog.strpos(blindspot_commands, 'r') = 0
            {{- if .Updates}} OR pg_catalog.strpos(blindspot_commands, 'w') = 0{{end}}
            {{- if .Deletes}} OR pg_catalog.strpos(blindspot_commands, 'd') = 0{{end}}) THEN
            -- Unless this transaction's snapshot is older than row security itself.
            SELECT relrowsecurity INTO blindspot_blind FROM pg_catalog.pg_class WHERE oid = blindspot_relation;
        END IF;
    END IF;

    IF blindspot_blind THEN
        PERFORM blindspot.miss_{{.ID}}();
        RETURN false;
    END IF;
    RETURN true;
END {{.Body}};
END
