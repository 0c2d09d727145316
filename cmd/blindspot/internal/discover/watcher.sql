-- What a role can do already, and whether it serves anybody but blindspot.
-- $1 is the role's name. If that is empty, it is the role that `install` last ran for.
WITH installed AS (
    SELECT p.proowner, p.proacl FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE n.nspname = 'blindspot' AND p.proname = 'listen'
), w AS (
    SELECT * FROM pg_roles
    WHERE rolname = $1::text OR $1::text = '' AND oid IN (SELECT grantee FROM installed, aclexplode(proacl) WHERE grantee <> proowner)
    ORDER BY rolname LIMIT 1
), here AS (
    SELECT oid FROM pg_database WHERE datname = current_database()
), uses AS MATERIALIZED (
    SELECT d.* FROM pg_shdepend d, w WHERE d.refclassid = 'pg_authid'::regclass AND d.refobjid = w.oid
)
SELECT (SELECT json_build_object(
    'Role', w.rolname,
    'Groups', (SELECT json_agg(pg_get_userbyid(roleid)) FROM pg_auth_members WHERE member = w.oid),
    'Connects', has_database_privilege(w.oid, current_database(), 'CONNECT'),
    'Schemas', (SELECT json_agg(nspname) FROM pg_namespace WHERE has_schema_privilege(w.oid, oid, 'USAGE')),
    'Owns', (
        SELECT min(o.type || ' ' || o.identity) FROM uses, pg_identify_object(classid, objid, 0) o
        WHERE deptype = 'o' AND dbid IN (0, here.oid) AND o.schema IS DISTINCT FROM 'blindspot'),
    'Writes', (
        SELECT min(c.oid::regclass::text) FROM uses JOIN pg_class c ON c.oid = objid
        LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = objsubid, aclexplode(coalesce(a.attacl, c.relacl)) acl
        WHERE classid = 'pg_class'::regclass AND dbid = here.oid AND acl.grantee = w.oid AND acl.privilege_type <> 'SELECT'),
    'Member', (
        SELECT min(quote_ident(r.rolname)) FROM pg_auth_members m JOIN pg_roles r ON r.oid = m.member
        WHERE m.roleid = w.oid AND NOT (r.rolsuper OR r.rolcreaterole OR r.rolname = current_user)
          AND r.oid NOT IN (SELECT proowner FROM installed)),
    'OnlyIn', (
        SELECT min(quote_ident(datname)) FROM uses JOIN pg_database d ON d.oid = dbid
        WHERE NOT EXISTS (SELECT FROM uses WHERE dbid = here.oid)))
FROM w, here)
