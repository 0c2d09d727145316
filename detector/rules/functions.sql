-- The given functions and those that they call. The catalog records nothing of
-- a body that is a string, so the names in it are matched against what exists.
-- $1 functions, $2 the worker.
WITH RECURSIVE reached (oid, calls, reads) AS (
    SELECT NULL::oid, $1::oid[], NULL::oid[]
    UNION
    SELECT p.oid,
        ARRAY(
            SELECT refobjid FROM pg_depend
            WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND refclassid = 'pg_proc'::regclass
            UNION
            SELECT callee.oid
            FROM regexp_matches(p.prosrc, '(?:("[^"]+"|\w+)\.)?("[^"]+"|\w+)\s*\(', 'g') m
            JOIN pg_proc callee ON callee.proname = coalesce(substring(m[2], '^"(.*)"$'), lower(m[2]))::name
            JOIN pg_namespace n ON n.oid = callee.pronamespace
            WHERE n.nspname <> 'pg_catalog' AND CASE WHEN m[1] IS NULL
                THEN n.nspname = 'public' OR n.oid = p.pronamespace
                ELSE n.nspname = coalesce(substring(m[1], '^"(.*)"$'), lower(m[1]))::name END
            ORDER BY 1),
        ARRAY(
            SELECT refobjid FROM pg_depend
            WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND refclassid = 'pg_class'::regclass
            UNION
            SELECT c.oid
            FROM regexp_matches(p.prosrc, '\m(?:from|join)\s+(?:("[^"]+"|\w+)\.)?("[^"]+"|\w+)', 'gi') m
            JOIN pg_class c ON c.relname = coalesce(substring(m[2], '^"(.*)"$'), lower(m[2]))::name
            JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE n.nspname <> 'pg_catalog' AND CASE WHEN m[1] IS NULL
                THEN n.nspname = 'public' OR n.oid = p.pronamespace
                ELSE n.nspname = coalesce(substring(m[1], '^"(.*)"$'), lower(m[1]))::name END
            ORDER BY 1)
    FROM reached r JOIN pg_proc p ON p.oid = ANY (r.calls) AND p.prokind = 'f'
)
SELECT json_agg(json_build_object(
    'OID', p.oid::int8,
    'Bare', quote_ident(p.proname),
    'Signature', p.oid::regprocedure::text,
    'Definition', pg_get_functiondef(p.oid),
    'Executable', has_function_privilege($2::oid, p.oid, 'EXECUTE'),
    'Calls', r.calls::int8[],
    'Reads', r.reads::int8[]
) ORDER BY p.oid::regprocedure::text)
FROM reached r, LATERAL (SELECT * FROM pg_proc WHERE oid = r.oid OFFSET 0) p
