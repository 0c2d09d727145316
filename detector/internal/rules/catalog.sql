-- The name of every relation and function outside the system's schemas.
-- $1 the worker, or 0 if it does not matter which relations it was granted.
WITH schemas AS (
    SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$'
),
granted AS (
    SELECT c.oid, c.relispartition
    FROM pg_class c JOIN schemas n ON n.oid = c.relnamespace
    WHERE $1::oid <> 0 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname <> 'blindspot'
      AND (has_any_column_privilege($1::oid, c.oid, 'SELECT, INSERT, UPDATE') OR has_table_privilege($1::oid, c.oid, 'DELETE'))
      AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'
                        AND (SELECT relkind FROM pg_class WHERE oid = objid) = 'v')
)
SELECT json_agg(object ORDER BY object."Schema" COLLATE "C", object."Raw" COLLATE "C")
FROM (
    SELECT c.oid::int8, n.nspname::text, c.relname::text, false,
           -- Partitions come and go, and a query of their table meets only the table's rules.
           c.oid IN (SELECT oid FROM granted) AND NOT (c.relispartition AND pg_partition_root(c.oid) IN (SELECT oid FROM granted))
    FROM pg_class c JOIN schemas n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
    UNION ALL
    SELECT p.oid::int8, n.nspname::text, p.proname::text, true, false
    FROM pg_proc p JOIN schemas n ON n.oid = p.pronamespace
) object ("OID", "Schema", "Raw", "Function", "Granted")
