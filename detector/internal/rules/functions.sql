-- The given functions and those that they call. The catalog records nothing of
-- a body that is a string, so the names in it are matched against what exists.
-- $1 functions, $2 the claimer.
WITH RECURSIVE reached (oid, calls, reads) AS (
    SELECT NULL::oid, $1::oid[], NULL::oid[]
    UNION
    SELECT p.oid, used.calls, used.reads
    FROM reached r JOIN pg_proc p ON p.oid = ANY (r.calls) AND p.prokind = 'f', LATERAL (
        SELECT coalesce(array_agg(oid ORDER BY oid) FILTER (WHERE is_function), '{}'),
            coalesce(array_agg(oid ORDER BY oid) FILTER (WHERE NOT is_function), '{}')
        FROM (
            SELECT refclassid = 'pg_proc'::regclass, refobjid FROM pg_depend
            WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND refclassid IN ('pg_proc'::regclass, 'pg_class'::regclass)
            UNION
            SELECT is_function, object.oid
            FROM (VALUES (true, '%s\s*\('), (false, '\m(?:from|join)\s+%s')) mention (is_function, pattern),
                regexp_matches(p.prosrc, format(pattern, '(?:("[^"]+"|\w+)\.)?("[^"]+"|\w+)'), 'gi') m,
                LATERAL (SELECT ARRAY(SELECT coalesce(substring(part, '^"(.*)"$'), lower(part))::name FROM unnest(m) part)) written (parts),
                LATERAL (
                    SELECT oid, pronamespace FROM pg_proc WHERE is_function AND proname = parts[2]
                    UNION ALL
                    SELECT oid, relnamespace FROM pg_class WHERE NOT is_function AND relname = parts[2]
                    OFFSET 0) object (oid, namespace)
                JOIN pg_namespace n ON n.oid = object.namespace
            WHERE n.nspname <> 'pg_catalog' AND coalesce(n.nspname = parts[1], n.nspname = 'public' OR n.oid = p.pronamespace)
        ) objects (is_function, oid)
    ) used (calls, reads)
)
SELECT json_agg(json_build_object(
    'OID', p.oid::int8,
    'Bare', quote_ident(p.proname),
    'Signature', p.oid::regprocedure::text,
    'Definition', pg_get_functiondef(p.oid),
    'Executable', has_function_privilege($2::oid, p.oid, 'EXECUTE'),
    'Private', NOT has_function_privilege('public', p.oid, 'EXECUTE'),
    'Calls', r.calls::int8[],
    'Reads', r.reads::int8[]
) ORDER BY p.oid::regprocedure::text)
FROM reached r, LATERAL (SELECT * FROM pg_proc WHERE oid = r.oid OFFSET 0) p
