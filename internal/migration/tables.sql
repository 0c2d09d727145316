-- The tables that are named like a history table. It takes no lock on any of them.
-- Where several schemas have one, as with a schema for each tenant or service,
-- only those in the given schemas count. $1 the names, $2 the schemas, quoted.
SELECT json_agg(json_build_object(
    'Raw', relname,
    'Name', format('%I.%I', nspname, relname),
    'Schema', nspname,
    'Owner', pg_get_userbyid(relowner),
    'Columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = t.oid AND NOT attisdropped),
    -- Reading under row-level security would run the policies' functions.
    'Granted', ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = t.oid AND NOT attisdropped AND has_column_privilege(t.oid, attnum, 'SELECT')
          AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(t.oid))
) ORDER BY nspname, relname)
FROM (
    SELECT c.oid, relname, relowner, relnamespace, nspname, count(*) OVER (PARTITION BY relname) AS namesakes
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = ANY ($1::name[]) AND relkind = 'r' AND relpersistence <> 't') t
WHERE namesakes = 1 OR quote_ident(nspname) = ANY ($2::text[])
