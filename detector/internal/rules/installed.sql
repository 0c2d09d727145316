-- The probe functions with the names $1. Their owners cannot change a body, but can change how it runs.
SELECT json_object_agg(proname, json_build_object(
    'Source', prosrc,
    'Owner', proowner::int8,
    'Unaltered', prosecdef AND provolatile = 'v' AND NOT proisstrict AND proconfig = ARRAY['search_path=pg_catalog, pg_temp']
                 AND has_function_privilege(oid, 'EXECUTE')))
FROM pg_proc WHERE proname = ANY ($1::name[]) AND pronamespace = to_regnamespace('blindspot')
