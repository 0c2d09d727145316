-- The job table's columns and keys, and the roles' OIDs. Names resolve on the watcher's search path.
-- $1 the table, $2 and $3 the worker's login and acting role, $4 what it reads,
-- $5 the names of a queue library's other tables.
SELECT json_build_object(
    'ServerVersion', current_setting('server_version_num')::int,
    'Database', quote_ident(current_database()),
    'WatcherOID', (SELECT oid::int8 FROM pg_roles WHERE rolname = current_user),
    'LoginOID', (SELECT oid::int8 FROM pg_roles WHERE rolname = $2::text),
    'ActingOID', (SELECT oid::int8 FROM pg_roles WHERE rolname = $3::text),
    -- A guess until the worker's own session says; to_regclass would raise
    -- where the watcher may not use the schema.
    'Reads', (
        SELECT c.oid::int8
        FROM (SELECT parse_ident(nullif($4::text, '')) AS part) written
        JOIN pg_class c ON c.relname = part[cardinality(part)]::name AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
        JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE cardinality(part) = 1 OR n.nspname = part[1]::name
        ORDER BY pg_table_is_visible(c.oid) DESC, c.oid
        LIMIT 1),
    'Siblings', (
        SELECT json_object_agg(relname, oid::int8) FROM pg_class
        WHERE relname = ANY ($5::name[]) AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass($1::text))),
    'Table', (
        SELECT json_build_object(
            'OID', c.oid::int8,
            'Name', format('%I.%I', n.nspname, c.relname),
            'Bare', quote_ident(c.relname),
            'Schema', quote_ident(n.nspname),
            'Kind', c.relkind,
            'Inherited', c.relkind = 'r' AND c.relhassubclass,
            'Columns', (
                SELECT json_agg(json_build_object(
                    'Raw', a.attname, 'Name', quote_ident(a.attname),
                    'Type', t.oid::int8,
                    -- None where "=" would not find the type's operator, or unnest would take it apart.
                    'ArrayType', CASE WHEN t.typtype = 'e' OR t.typtype <> 'c' AND pg_type_is_visible(t.oid) THEN t.typarray::int8 END
                ) ORDER BY a.attnum)
                FROM pg_attribute a
                JOIN pg_type declared ON declared.oid = a.atttypid
                -- A domain's check need not hold for rows that are older than it.
                JOIN pg_type t ON t.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
                WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
            'Keys', (
                SELECT json_agg(key.columns ORDER BY i.indisprimary DESC, i.indnkeyatts, i.indexrelid)
                FROM pg_index i, LATERAL (
                    SELECT json_agg(a.attname ORDER BY k.position) AS columns,
                           count(*) FILTER (WHERE a.attnotnull) AS required
                    FROM unnest(i.indkey::int2[]) WITH ORDINALITY k (attnum, position)
                    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
                    WHERE k.position <= i.indnkeyatts) key
                WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
                  AND key.required = i.indnkeyatts),
            'Ancestors', (
                WITH RECURSIVE above (oid) AS (
                    SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid
                    UNION
                    SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = above.oid)
                SELECT json_agg(oid::int8) FROM above))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid = to_regclass($1::text)))
