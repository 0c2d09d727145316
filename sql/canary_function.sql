{{/* The start of the canary of a queue with a claim function, which is never called. */ -}}
    SELECT pg_catalog.has_function_privilege(p.oid, 'EXECUTE') AND pg_catalog.has_schema_privilege(p.pronamespace, 'USAGE'),
        CASE WHEN p.prosecdef THEN pg_catalog.pg_get_userbyid(p.proowner) ELSE current_user END,
        -- This session can try the jobs only if the function would run just as it does.
        NOT p.prosecdef AND p.prosrc !~* 'set_config|\mset\s+(local\s+|session\s+)?"?\w+\.'
            AND NOT EXISTS (SELECT FROM pg_catalog.unnest(p.proconfig) setting WHERE setting !~ '^(search_path|\w+_timeout)=')
    INTO blindspot_callable, blindspot_claimer, blindspot_alike
    FROM pg_catalog.pg_proc p
    WHERE p.proname = (pg_catalog.parse_ident({{literal .ClaimFunction}}, false))[2]::pg_catalog.name
      AND (pg_catalog.pg_identify_object(p.tableoid, p.oid, 0)).identity = {{literal .ClaimFunction}};
    IF NOT FOUND THEN
        RAISE WARNING 'the canary of queue {{.Name}} cannot tell whether jobs are hidden, because its claim function is gone'
            USING HINT = 'Update blindspot.yaml and run "blindspot install".';
        RETURN true;
    END IF;
    blindspot_blind := NOT blindspot_callable;
    -- The worker need have no right to the table's schema.
    SELECT c.oid INTO blindspot_relation
    FROM pg_catalog.parse_ident({{literal .Table}}) part, pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = part[1]::pg_catalog.name AND c.relname = part[2]::pg_catalog.name AND {{not .View}};
