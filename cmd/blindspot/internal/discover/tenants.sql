-- What it takes to see whether some tables' policies keep tenants apart.
-- $1 the tables.
SELECT json_object_agg(relation, json_build_object(
    'Policies', (SELECT json_agg(pg_get_expr(polqual, polrelid) ORDER BY polname) FROM pg_policy WHERE polrelid = relation AND polqual IS NOT NULL),
    -- The source of each function that they call, by name.
    'Functions', (
        SELECT json_object_agg(f.proname, CASE WHEN f.prosqlbody IS NULL THEN f.prosrc ELSE pg_get_function_sqlbody(f.oid) END)
        FROM pg_policy p
        JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_proc'::regclass
        JOIN pg_proc f ON f.oid = d.refobjid
        WHERE p.polrelid = relation AND length(f.prosrc) <= 10000),
    -- What each column with a foreign key of its own refers to.
    'Parents', (
        SELECT json_object_agg(ours.attname, json_build_object('Table', k.confrelid::int8, 'Column', theirs.attname))
        FROM pg_constraint k
        JOIN pg_attribute ours ON ours.attrelid = k.conrelid AND ARRAY[ours.attnum] = k.conkey
        JOIN pg_attribute theirs ON theirs.attrelid = k.confrelid AND ARRAY[theirs.attnum] = k.confkey
        WHERE k.conrelid = relation AND k.contype = 'f' AND k.conparentid = 0)))
FROM unnest($1::oid[]) relation WHERE EXISTS (SELECT FROM pg_policy WHERE polrelid = relation)
