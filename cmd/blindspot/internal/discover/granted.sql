-- Some tables and views, and what the watcher has been given on them.
-- $1 is the tables, $2 the watcher's name, and $3 the name for its policies.
WITH w AS (SELECT (SELECT oid FROM pg_roles WHERE rolname = $2::text) AS oid), definers AS MATERIALIZED (
    SELECT (pg_identify_object(tableoid, oid, 0)).identity AS signature, regexp_split_to_array(lower(prosrc), '[^[:alnum:]_]+') AS words FROM pg_proc
    WHERE oid >= 16384 AND prosecdef AND provolatile = 'v' AND prorettype <> 'trigger'::regtype AND pronamespace IS DISTINCT FROM to_regnamespace('blindspot')
      AND has_function_privilege('public', oid, 'EXECUTE')
)
SELECT json_object_agg(c.oid, json_build_object(
    'Name', format('%I.%I', n.nspname, c.relname),
    'Schema', n.nspname,
    'Owner', pg_get_userbyid(c.relowner),
    'View', c.relkind NOT IN ('r', 'p'),
    'Key', (
        SELECT json_agg(quote_ident(attname) ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum = ANY ((
            SELECT indkey FROM pg_index WHERE indrelid = c.oid AND indisunique AND indpred IS NULL ORDER BY NOT indisprimary, indnkeyatts LIMIT 1)::int2[])),
    'Whole', w.oid IN (SELECT grantee FROM aclexplode(c.relacl) WHERE privilege_type = 'SELECT'),
    'Public', has_any_column_privilege('public', c.oid, 'SELECT, INSERT, UPDATE') OR has_table_privilege('public', c.oid, 'DELETE, TRUNCATE'),
    'PublicDefiners', (SELECT json_agg(signature ORDER BY signature) FROM definers WHERE lower(c.relname) = ANY (words)),
    'Granted', (
        SELECT json_agg(quote_ident(attname)) FROM pg_attribute
        WHERE attrelid = c.oid AND NOT attisdropped AND has_column_privilege(w.oid, c.oid, attnum, 'SELECT')),
    'Policy', EXISTS (
        SELECT FROM pg_policy
        WHERE polrelid = c.oid AND polpermissive AND polcmd IN ('r', '*') AND w.oid = ANY (polroles) AND pg_get_expr(polqual, polrelid) = 'true'),
    'FreeName', (
        SELECT name FROM generate_series(1, 100) i, concat($3::text, '_' || nullif(i, 1)) name
        WHERE NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname = name) ORDER BY i LIMIT 1),
    'RestrictsAll', EXISTS (
        SELECT FROM pg_policy
        WHERE polrelid = c.oid AND NOT polpermissive AND polcmd IN ('r', '*') AND polqual IS NOT NULL AND 0 = ANY (polroles))))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, w WHERE c.oid = ANY ($1::oid[])
