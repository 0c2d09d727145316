-- The functions that may claim jobs, and where pg_stat_statements is if this login can read it.
SELECT json_build_object(
    'Statistics', (
        SELECT extnamespace::regnamespace::text FROM pg_extension
        WHERE extname = 'pg_stat_statements' AND has_schema_privilege(extnamespace, 'USAGE')
          AND current_setting('pg_stat_statements.max', true) IS NOT NULL),
    'Functions', (
        WITH functions AS MATERIALIZED (
            SELECT p.oid, format('%I.%I', n.nspname, proname) AS name, pronargdefaults,
                CASE WHEN prosqlbody IS NULL THEN prosrc
                     -- Printing a BEGIN ATOMIC body locks its tables, so only one that locks rows is printed.
                     WHEN strpos(prosqlbody::text, ':hasForUpdate true') > 0 THEN pg_get_function_sqlbody(p.oid) END AS source
            FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
            WHERE p.oid >= 16384 AND prokind IN ('f', 'p') AND provolatile = 'v' AND lanname IN ('sql', 'plpgsql')
              AND prorettype <> 'trigger'::regtype AND n.nspname !~ '^(pg_|blindspot$)'
        )
        SELECT json_agg(f) FROM (
            SELECT name, source, pg_get_function_arguments(oid) AS arguments FROM functions
            WHERE length(source) <= 100000 AND source ~* 'locked|limit' AND source ~* 'update|delete'
            ORDER BY strpos(lower(source), 'skip') > 0 DESC, oid DESC LIMIT 2000) f))
