-- Who last wrote the catalog rows behind a queue's rules. Objects are spelt as in events.
-- $1 relations, $2 functions, $3 roles.
WITH relation AS (
    SELECT c.oid, c.xmin, format('%I.%I', nspname, relname) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ($1::oid[])
)
SELECT json_agg(json_build_object('Catalog', catalog, 'Object', object, 'XID', xid::text::int8, 'Command', command::text::int8))
FROM (
    -- An UPDATE or DELETE overwrites cmin, even if it is rolled back.
    SELECT 'pg_policy', format('%I on %s', polname, name), p.xmin, CASE WHEN p.xmax = 0 THEN p.cmin END
    FROM pg_policy p JOIN relation r ON r.oid = polrelid
    UNION ALL
    SELECT 'pg_rewrite', name, w.xmin, CASE WHEN w.xmax = 0 THEN w.cmin END
    FROM pg_rewrite w JOIN relation r ON r.oid = ev_class WHERE rulename = '_RETURN'
    UNION ALL
    SELECT 'pg_class', name, xmin, NULL FROM relation
    UNION ALL
    SELECT 'pg_proc', oid::regprocedure::text, xmin, NULL FROM pg_proc WHERE oid = ANY ($2::oid[])
    UNION ALL
    SELECT 'pg_auth_members', concat(member::regrole, ' in ', roleid::regrole), xmin, NULL
    FROM pg_auth_members WHERE member = ANY ($3::oid[])
) written (catalog, object, xid, command)
