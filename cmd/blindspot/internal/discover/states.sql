-- What the catalog and the planner's statistics say of some columns' values.
-- $1 tables, $2 a column of each.
SELECT json_object_agg(a.attrelid, json_build_object(
    'Default', (SELECT pg_get_expr(adbin, 0) FROM pg_attrdef WHERE adrelid = a.attrelid AND adnum = a.attnum AND a.attgenerated = ''),
    'Labels', (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid IN (t.oid, t.typbasetype)),
    'Checks', (
        SELECT string_agg(pg_get_constraintdef(oid), ' ') FROM (
            SELECT oid FROM pg_constraint WHERE contype = 'c' AND conrelid = a.attrelid AND conkey = ARRAY[a.attnum]
            UNION ALL
            SELECT oid FROM pg_constraint WHERE contype = 'c' AND contypid = t.oid) checks),
    'Common', (
        SELECT most_common_vals::text::text[] FROM pg_stats
        WHERE schemaname = n.nspname AND tablename = c.relname AND attname = a.attname AND t.typcategory = 'S' LIMIT 1)))
FROM ROWS FROM (unnest($1::oid[]), unnest($2::name[])) wanted (relation, name)
JOIN pg_attribute a ON a.attrelid = wanted.relation AND a.attname = wanted.name
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_class c ON c.oid = a.attrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
