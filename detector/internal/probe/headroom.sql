-- How many more sessions fit under the CONNECTION LIMIT of a role and that of
-- this database. It is NULL if neither has a limit.
-- $1 the role, $2 a session that has been told to end but may still be listed.
SELECT least(
    (SELECT rolconnlimit - (SELECT pg_catalog.count(*) FROM pg_catalog.pg_stat_get_activity(NULL) WHERE usesysid = r.oid AND pid <> $2::int8)
     FROM pg_catalog.pg_roles r WHERE oid = $1::oid AND rolconnlimit >= 0 AND NOT rolsuper),
    (SELECT datconnlimit - (SELECT pg_catalog.count(usesysid) FROM pg_catalog.pg_stat_get_activity(NULL) WHERE datid = d.oid AND pid <> $2::int8)
     FROM pg_catalog.pg_database d WHERE datname = pg_catalog.current_database() AND datconnlimit >= 0))
