-- For some tables, what the watcher has been given already.
-- $1 is the tables, $2 the watcher's name, and $3 the name for its policies.
WITH w AS (SELECT (SELECT oid FROM pg_roles WHERE rolname = $2::text) AS oid)
SELECT json_object_agg(c.oid, json_build_object(
    'Columns', (
        SELECT json_agg(quote_ident(attname)) FROM pg_attribute
        WHERE attrelid = c.oid AND NOT attisdropped AND has_column_privilege(w.oid, c.oid, attnum, 'SELECT')),
    'Policy', EXISTS (
        SELECT FROM pg_policy
        WHERE polrelid = c.oid AND polpermissive AND polcmd IN ('r', '*') AND w.oid = ANY (polroles) AND pg_get_expr(polqual, polrelid) = 'true'),
    'FreeName', (
        SELECT name FROM generate_series(1, 100) n, concat($3::text, '_' || nullif(n, 1)) name
        WHERE NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname = name) ORDER BY n LIMIT 1),
    'RestrictsAll', EXISTS (
        SELECT FROM pg_policy
        WHERE polrelid = c.oid AND NOT polpermissive AND polcmd IN ('r', '*') AND polqual IS NOT NULL AND 0 = ANY (polroles))))
FROM pg_class c, w WHERE c.oid = ANY ($1::oid[])
