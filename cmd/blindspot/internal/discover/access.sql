-- The policies and foreign keys of some tables, and the roles that can use them.
-- $1 is the tables.
WITH sessions AS MATERIALIZED (
    SELECT usesysid, application_name, query,
           query ~* '\mfor\s+(no\s+key\s+)?update\M|\mpg_try_advisory' AS claims
    FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
), roles AS MATERIALIZED (
    SELECT oid, rolname, rolsuper, oid IN (SELECT usesysid FROM sessions) AS connected,
           oid IN (SELECT usesysid FROM sessions WHERE application_name ~* 'worker|consumer') AS as_worker,
           (SELECT string_agg(query, ' ') FROM sessions WHERE usesysid = pg_roles.oid AND claims) AS claims
    FROM pg_roles WHERE rolname !~ '^pg_'
)
SELECT json_object_agg(c.oid, json_build_object(
    'Policies', (SELECT string_agg(pg_get_expr(polqual, polrelid), ' ') FROM pg_policy WHERE polrelid = c.oid),
    'References', (
        SELECT json_agg(json_build_object(
            'Table', k.confrelid::regclass::text,
            'Where', (
                SELECT string_agg(format('%I.%I = %I.%I', other.relname, theirs.attname, c.relname, ours.attname), ' and ' ORDER BY n)
                FROM unnest(k.conkey, k.confkey) WITH ORDINALITY pair (ours, theirs, n)
                JOIN pg_attribute ours ON ours.attrelid = c.oid AND ours.attnum = pair.ours
                JOIN pg_attribute theirs ON theirs.attrelid = other.oid AND theirs.attnum = pair.theirs),
            'Ambiguous', EXISTS (
                SELECT FROM pg_constraint WHERE contype = 'f' AND oid <> k.oid AND (conrelid, confrelid) IN ((c.oid, other.oid), (other.oid, c.oid)))
        ) ORDER BY other.relname, k.conname)
        FROM pg_constraint k JOIN pg_class other ON other.oid = k.confrelid
        WHERE k.conrelid = c.oid AND k.contype = 'f' AND k.conparentid = 0 AND other.relname <> c.relname),
    'Users', (
        SELECT json_agg(u ORDER BY u.role) FROM (
            SELECT r.rolname AS role, r.connected, r.as_worker AS "AsWorker",
                   r.claims ~* ('\m' || regexp_replace(c.relname, '\W', '.', 'g') || '\M') AS claiming,
                   has_any_column_privilege(r.oid, c.oid, 'UPDATE') AS updates,
                   has_table_privilege(r.oid, c.oid, 'DELETE') AS deletes,
                   r.oid IN (SELECT grantee FROM aclexplode(c.relacl)) AND r.oid <> c.relowner AS granted,
                   EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polcmd <> 'a' AND r.oid = ANY (polroles)) AS "InPolicy"
            FROM roles r WHERE has_any_column_privilege(r.oid, c.oid, 'SELECT, UPDATE')) u)))
FROM pg_class c WHERE c.oid = ANY ($1::oid[])
