-- The functions that the config's claim_function can mean. Unlike to_regprocedure,
-- this needs no right to the schema. A bare name means the watcher's, if it sees one.
-- $1 the name as written, $2 its argument types or NULL, $3 the worker, $4 the names of end users' roles.
WITH named AS (
    SELECT p.*, n.nspname, rank() OVER (ORDER BY n.nspname = ANY (current_schemas(false)) DESC) AS preference
    FROM parse_ident($1::text) part
    JOIN pg_proc p ON p.proname = part[cardinality(part)]::name AND p.prokind IN ('f', 'p')
    JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE cardinality(part) = 1 OR n.nspname = part[1]::name
),
callers (name) AS (SELECT 'public' UNION ALL SELECT rolname FROM pg_roles WHERE rolname = ANY ($4::name[]))
SELECT json_agg(json_build_object(
    'OID', p.oid::int8,
    'Raw', p.proname,
    'Bare', quote_ident(p.proname),
    'Schema', quote_ident(p.nspname),
    'Signature', format('%I.%I(%s)', p.nspname, p.proname, oidvectortypes(p.proargtypes)),
    'Identity', (pg_identify_object('pg_proc'::regclass, p.oid, 0)).identity,
    'Matches', $2::text[] IS NULL OR ARRAY(SELECT unnest(p.proargtypes)) = ARRAY(SELECT to_regtype(type)::oid FROM unnest($2::text[]) type),
    'Procedure', p.prokind = 'p',
    'Owner', p.proowner::int8,
    'Definer', p.prosecdef,
    'Settings', (SELECT json_object_agg(lower(split_part(entry, '=', 1)), substr(entry, strpos(entry, '=') + 1)) FROM unnest(p.proconfig) entry),
    'Executable', has_function_privilege($3::oid, p.oid, 'EXECUTE'),
    'SchemaUsage', has_schema_privilege($3::oid, p.pronamespace, 'USAGE'),
    'Public', EXISTS (SELECT FROM callers WHERE has_function_privilege(name, p.oid, 'EXECUTE')),
    'OwnerLends', p.prosecdef AND EXISTS (
        SELECT FROM pg_shdepend d, LATERAL (SELECT * FROM pg_proc WHERE oid = d.objid OFFSET 0) owned, callers
        WHERE d.refclassid = 'pg_authid'::regclass AND d.refobjid = p.proowner AND d.deptype = 'o' AND d.classid = 'pg_proc'::regclass
          AND owned.proowner = p.proowner AND owned.prosecdef AND owned.prorettype <> 'trigger'::regtype
          AND has_function_privilege(name, owned.oid, 'EXECUTE'))
) ORDER BY p.nspname, p.pronargs, p.oid)
FROM named p WHERE preference = 1
