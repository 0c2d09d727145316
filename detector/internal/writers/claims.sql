-- Some tables, and the functions whose source may lock or write one of them.
-- $1 the tables.
WITH tables AS MATERIALIZED (
    SELECT c.oid, c.relname, n.nspname
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY ($1::oid[])
), functions AS MATERIALIZED (
    -- Printing a BEGIN ATOMIC body locks the tables in it, so only those that use these are printed.
    SELECT p.oid, proname, pronamespace, proowner, prosecdef, proconfig, proargnames, proargmodes, prorettype, proretset, n.nspname,
        CASE WHEN p.prosqlbody IS NULL THEN p.prosrc
             WHEN EXISTS (
                SELECT FROM pg_depend d WHERE d.classid = 'pg_proc'::regclass AND d.objid = p.oid
                AND (d.refobjid = ANY ($1::oid[]) OR (pg_identify_object(d.refclassid, d.refobjid, 0)).schema = 'pgmq'))
             THEN pg_get_function_sqlbody(p.oid) END AS source
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace JOIN pg_language l ON l.oid = p.prolang
    WHERE p.oid >= 16384 AND p.prokind IN ('f', 'p') AND p.provolatile = 'v' AND l.lanname IN ('sql', 'plpgsql')
      AND p.prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype) AND n.nspname !~ '^(pg_|blindspot$)'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
)
SELECT json_build_object(
    'Tables', (
        SELECT json_agg(json_build_object('OID', t.oid::int8, 'Schema', t.nspname, 'Raw', t.relname,
            'Namesakes', (SELECT json_agg(n.nspname) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relname = t.relname)))
        FROM tables t),
    'Functions', (
        SELECT json_agg(json_build_object(
            'Name', CASE WHEN EXISTS (SELECT FROM pg_proc WHERE proname = f.proname AND pronamespace = f.pronamespace AND oid <> f.oid)
                         THEN f.oid::regprocedure::text ELSE format('%I.%I', f.nspname, f.proname) END,
            'Raw', f.proname,
            'Schema', f.nspname,
            'Owner', pg_get_userbyid(f.proowner),
            'Definer', f.prosecdef,
            'Callers', (SELECT json_agg(rolname) FROM pg_roles WHERE rolname !~ '^pg_' AND has_function_privilege(oid, f.oid, 'EXECUTE')),
            'Public', has_function_privilege('public', f.oid, 'EXECUTE'),
            'Source', f.source,
            'SearchPath', (SELECT option_value FROM pg_options_to_table(f.proconfig) WHERE option_name = 'search_path'),
            'Arguments', ARRAY(
                SELECT name FROM unnest(f.proargnames, f.proargmodes) a (name, mode) WHERE coalesce(mode, 'i') IN ('i', 'b')),
            'ReturnsValue', f.prorettype <> 'void'::regtype,
            'ReturnsRows', f.proretset OR (SELECT typtype = 'c' FROM pg_type WHERE oid = f.prorettype)
        ) ORDER BY f.nspname, f.proname, f.oid DESC)
        FROM functions f
        WHERE EXISTS (SELECT FROM tables t WHERE strpos(lower(f.source), lower(CASE t.nspname WHEN 'pgmq' THEN t.nspname ELSE t.relname END)) > 0)))
