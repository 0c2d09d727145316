-- The functions in $1, each with the privileges of the matching caller in $2.
SELECT json_agg(json_build_object(
    'OID', p.oid::int8,
    'Caller', wanted.caller::int8,
    'Signature', p.oid::regprocedure::text,
    'Definition', CASE WHEN p.prokind IN ('f', 'p') THEN pg_get_functiondef(p.oid) ELSE 'AGGREGATE' END,
    'Executable', has_function_privilege(wanted.caller, p.oid, 'EXECUTE'),
    'Procedure', p.prokind = 'p',
    'RunsAs', CASE WHEN p.prosecdef THEN p.proowner ELSE wanted.caller END::int8,
    'Definer', p.prosecdef,
    'SearchPath', (SELECT substr(entry, 13) FROM unnest(p.proconfig) entry WHERE entry LIKE 'search\_path=%')))
FROM unnest($1::oid[], $2::oid[]) wanted (oid, caller) JOIN pg_proc p USING (oid)
