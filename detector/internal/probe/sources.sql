-- The given SQL text, with the definition of every function and view that it
-- names, and of those that they name in turn. Names are matched as words, in any
-- schema, so this may return more than is really used.
WITH RECURSIVE source (sql) AS (
    SELECT $1::text COLLATE "C"
    UNION
    SELECT named.sql COLLATE "C"
    FROM source,
    LATERAL (
        SELECT DISTINCT coalesce(word[1], pg_catalog.lower(word[2]))::name
        FROM pg_catalog.regexp_matches(source.sql, '"([^"]+)"|((?:[[:alnum:]_$]|[^[:ascii:]])+)', 'g') word) written (name),
    LATERAL (
        SELECT pg_catalog.pg_get_functiondef(oid) FROM pg_catalog.pg_proc
        WHERE proname = written.name AND prokind IN ('f', 'p') AND pronamespace <> 'pg_catalog'::regnamespace
        UNION ALL
        SELECT pg_catalog.pg_get_viewdef(oid) FROM pg_catalog.pg_class
        WHERE relname = written.name AND relkind = 'v' AND relnamespace <> 'pg_catalog'::regnamespace
        OFFSET 0) named (sql)
)
SELECT pg_catalog.string_agg(sql, ' ') FROM source
