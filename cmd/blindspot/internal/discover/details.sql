-- The partial indexes of some tables, and what the catalog and the planner's
-- statistics say of some of their columns' values.
-- $1 tables, and $2 a column of each, or ''. A table may come more than once.
WITH wanted AS (
    SELECT relation, array_agg(name) AS names
    FROM ROWS FROM (unnest($1::oid[]), unnest($2::name[])) pair (relation, name) GROUP BY relation
)
SELECT json_object_agg(c.oid, json_build_object(
    -- A unique index is there to refuse duplicates, not to serve a poll.
    'Predicates', (
        SELECT json_agg(pg_get_expr(indpred, indrelid) ORDER BY indexrelid) FROM pg_index
        WHERE indrelid = c.oid AND indpred IS NOT NULL AND NOT indisunique),
    'Values', (
        SELECT json_object_agg(a.attname, json_build_object(
            'Default', (SELECT pg_get_expr(adbin, 0) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated = ''),
            'Labels', (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid IN (t.oid, t.typbasetype)),
            'Checks', (
                SELECT string_agg(pg_get_constraintdef(oid), ' ') FROM (
                    SELECT oid FROM pg_constraint WHERE contype = 'c' AND conrelid = c.oid AND conkey = ARRAY[a.attnum]
                    UNION ALL
                    SELECT oid FROM pg_constraint WHERE contype = 'c' AND conrelid = 0 AND contypid = t.oid) checks),
            'Common', CASE WHEN t.typcategory = 'S' THEN (
                SELECT most_common_vals::text::text[] FROM pg_stats
                WHERE schemaname = n.nspname AND tablename = c.relname AND attname = a.attname LIMIT 1) END,
            'Digits', CASE WHEN t.typcategory = 'N' THEN (
                SELECT max(length(split_part(value, '.', 1)))
                FROM pg_stats, unnest(most_common_vals::text::text[] || histogram_bounds::text::text[]) value
                WHERE schemaname = n.nspname AND tablename = c.relname AND attname = a.attname AND value <> '0') END))
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE a.attrelid = c.oid AND a.attname = ANY (wanted.names))))
FROM wanted JOIN pg_class c ON c.oid = wanted.relation JOIN pg_namespace n ON n.oid = c.relnamespace
