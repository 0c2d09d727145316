-- Each probe function belongs to the role that it runs as. One that is as it should be is left alone, since it may be running.
FOR runs_as IN SELECT DISTINCT jsonb_array_elements(probes) ->> 'role' LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION {{.ProbeHelpers}} TO %I', runs_as);
    EXECUTE format('GRANT CREATE ON SCHEMA blindspot TO %I', runs_as);
    FOR item IN
        SELECT wanted.*, p.oid FROM jsonb_to_recordset(probes) wanted (name name, role name, source text, callers name[])
        LEFT JOIN LATERAL (SELECT * FROM pg_proc WHERE proname = name AND pronamespace = 'blindspot'::regnamespace OFFSET 0) p ON true
        WHERE role = runs_as AND (
            prosrc = source AND pg_get_userbyid(proowner) = runs_as AND prosecdef AND provolatile = 'v' AND NOT proisstrict
            AND proconfig = ARRAY['search_path=pg_catalog, pg_temp']
            AND ARRAY(SELECT pg_get_userbyid(grantee) FROM aclexplode(proacl) WHERE grantee <> proowner ORDER BY 1) = callers) IS NOT TRUE
    LOOP
        IF NOT pg_has_role(runs_as, may_set) AND probes @> jsonb_build_array(jsonb_build_object('role', runs_as, 'worker', runs_as)) THEN
            RAISE '% may not create the probe functions that run as %', quote_ident(current_user), quote_ident(runs_as) USING HINT = format(
                'Install with a login that may grant that role; or run GRANT %I TO %I, install, and revoke it; or use worker.url.', runs_as, current_user);
        ELSIF NOT pg_has_role(runs_as, may_set) THEN
            RAISE WARNING 'left out the probe functions that run as %, so its queues are unknown unless the catalog proves a verdict; run GRANT % TO %, install again, and revoke it',
                quote_ident(runs_as), quote_ident(runs_as), quote_ident(current_user);
            EXIT;
        ELSIF item.oid IS NOT NULL THEN
            EXECUTE format('DROP FUNCTION blindspot.%I', item.name);
        END IF;
        EXECUTE format('CREATE FUNCTION blindspot.%I(request jsonb, keys text[]) RETURNS text '
            'LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L', item.name, item.source);
        -- Default privileges may have granted it to others.
        EXECUTE format('REVOKE ALL ON FUNCTION blindspot.%I FROM %s', item.name, (
            SELECT concat_ws(', ', 'PUBLIC', string_agg(grantee::regrole::text, ', ')) FROM pg_proc, aclexplode(proacl)
            WHERE oid = to_regproc('blindspot.' || item.name) AND grantee NOT IN (0, proowner)));
        EXECUTE format('GRANT EXECUTE ON FUNCTION blindspot.%I TO %s', item.name, (SELECT string_agg(quote_ident(caller), ', ') FROM unnest(item.callers) caller));
        EXECUTE format('ALTER FUNCTION blindspot.%I OWNER TO %I', item.name, runs_as);
    END LOOP;
    IF runs_as <> pg_get_userbyid((SELECT nspowner FROM pg_namespace WHERE nspname = 'blindspot')) THEN
        EXECUTE format('REVOKE CREATE ON SCHEMA blindspot FROM %I', runs_as);
    END IF;
END LOOP;
