-- The columns of the tables that this transaction has locked, where some SQL may read them. That is
-- so if it has their names ($1), or reads whole rows of a table that it names ($2).
SELECT coalesce(json_agg(json_build_object(
    'Table', c.oid::int8, 'Name', format('%I.%I', nspname, relname), 'Schema', quote_ident(nspname),
    'Columns', (SELECT json_agg(quote_ident(attname) ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = c.oid AND NOT attisdropped AND (attname = ANY ($1::name[]) OR attnum > 0 AND relname = ANY ($2::name[]))))
    ORDER BY nspname, relname), '[]')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()) AND relname = ANY ($1::name[])
  AND nspname <> 'pg_catalog' AND relkind IN ('r', 'p', 'v', 'm', 'f')
