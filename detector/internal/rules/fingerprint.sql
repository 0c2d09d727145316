-- A number that changes whenever any catalog row behind the rules does. It runs
-- at every probe, so it reads row versions by index and deparses nothing.
-- $1 relations, $2 functions, $3 roles, $4 the worker's login, $5 the table's
-- name, $6 the bare name that the worker reads, which a new table could shadow,
-- $7 the names of the claim function and the probe functions.
SELECT concat(pg_catalog.to_regclass($5::text)::oid, ':', sum(pg_catalog.hashtextextended(version, 0))), pg_catalog.pg_current_snapshot()
FROM (
    SELECT concat(c.oid, ' ', c.xmin, ' ', (SELECT xmin FROM pg_catalog.pg_namespace WHERE oid = c.relnamespace))
    FROM pg_catalog.pg_class c WHERE c.oid = ANY ($1::oid[])
    UNION ALL SELECT concat(oid) FROM pg_catalog.pg_class WHERE relname = $6::name
    UNION ALL SELECT xmin::text FROM pg_catalog.pg_attribute WHERE attrelid = ANY ($1::oid[])
    UNION ALL SELECT xmin::text FROM pg_catalog.pg_policy WHERE polrelid = ANY ($1::oid[])
    UNION ALL SELECT xmin::text FROM pg_catalog.pg_rewrite WHERE ev_class = ANY ($1::oid[])
    UNION ALL SELECT xmin::text FROM pg_catalog.pg_proc WHERE oid = ANY ($2::oid[])
    UNION ALL SELECT concat(p.xmin, ' ', (SELECT xmin FROM pg_catalog.pg_namespace WHERE oid = p.pronamespace))
    FROM pg_catalog.pg_proc p WHERE proname = ANY ($7::name[])
    UNION ALL SELECT xmin::text FROM pg_catalog.pg_trigger WHERE tgrelid = ANY ($1::oid[]) AND tgtype & 19 = 19
    UNION ALL SELECT xmin::text FROM pg_catalog.pg_auth_members WHERE member = ANY ($3::oid[]) OR roleid = $4::oid
    UNION ALL SELECT xmin::text FROM pg_catalog.pg_db_role_setting WHERE setrole = ANY ($3::oid[]) OR setrole = 0
    UNION ALL SELECT xmin::text FROM pg_catalog.pg_database WHERE datname = current_database()
    UNION ALL SELECT concat(rolname, rolsuper, rolinherit, rolcanlogin, rolbypassrls, extract(epoch FROM rolvaliduntil))
    FROM pg_catalog.pg_roles WHERE oid = ANY ($3::oid[])
) catalog (version)
