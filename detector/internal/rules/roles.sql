-- The given roles and all their groups.
-- $1 roles, $2 the watcher, $3 the names of end users' roles, $4 how
-- pg_has_role spells "may SET ROLE" on this server.
WITH RECURSIVE reached (oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT m.roleid FROM reached JOIN pg_auth_members m ON m.member = reached.oid
)
SELECT json_agg(json_build_object(
    'OID', r.oid::int8,
    'Raw', r.rolname,
    'Name', quote_ident(r.rolname),
    'CanLogin', r.rolcanlogin,
    'Superuser', r.rolsuper,
    'BypassRLS', r.rolbypassrls,
    'Inherit', r.rolinherit,
    'Connect', has_database_privilege(r.oid, current_database(), 'CONNECT'),
    'EndUsers', EXISTS (SELECT FROM pg_roles e WHERE e.rolname = ANY ($3::name[]) AND pg_has_role(e.oid, r.oid, 'USAGE')),
    'Lends', r.oid = ANY ($1::oid[]) AND EXISTS (
        SELECT FROM pg_rewrite w, LATERAL (SELECT * FROM pg_class WHERE oid = w.ev_class OFFSET 0) v
        WHERE w.ev_class >= 16384 AND v.relkind = 'v' AND v.relowner = r.oid AND coalesce(v.reloptions::text, '') !~ 'security_invoker=(t|on|y|1)'
          AND (has_any_column_privilege('public', v.oid, 'SELECT') OR EXISTS (
              SELECT FROM pg_roles e WHERE e.rolname = ANY ($3::name[]) AND has_any_column_privilege(e.oid, v.oid, 'SELECT')))),
    'Assumed', NOT r.rolcanlogin AND r.oid = ANY ($1::oid[]) AND EXISTS (
        SELECT FROM pg_roles l
        WHERE l.rolcanlogin AND NOT l.rolsuper AND l.oid <> $2::oid AND pg_has_role(l.oid, r.oid, $4::text)),
    'HasMembers', r.oid = ANY ($1::oid[]) AND EXISTS (
        SELECT FROM pg_auth_members m JOIN pg_roles member ON member.oid = m.member
        WHERE m.roleid = r.oid AND member.oid <> $2::oid AND NOT (member.rolsuper OR member.rolcreaterole)),
    'Heirs', CASE WHEN r.oid = ANY ($1::oid[]) THEN (
        SELECT json_agg(quote_ident(h.rolname) ORDER BY h.rolname) FROM pg_roles h
        WHERE h.oid IN (SELECT member FROM pg_auth_members) AND h.oid NOT IN (r.oid, $2::oid)
          AND NOT (h.rolsuper OR h.rolcreaterole) AND pg_has_role(h.oid, r.oid, 'USAGE')) END,
    'Assumable', (SELECT json_agg(o::int8) FROM unnest($1::oid[]) o WHERE pg_has_role(r.oid, o, $4::text)),
    'Groups', (
        SELECT json_agg(json_build_object('Group', name, 'Inherit', inherits) ORDER BY name)
        FROM (SELECT DISTINCT m.roleid::regrole::text, pg_has_role(r.oid, m.roleid, 'USAGE')
              FROM pg_auth_members m WHERE m.member = r.oid) g (name, inherits)),
    'Defaults', defaults.in_force,
    'DefaultLevels', defaults.levels
) ORDER BY r.rolname)
FROM reached JOIN pg_roles r USING (oid), LATERAL (
    SELECT json_object_agg(d.name, d.value), json_object_agg(d.name, d.levels)
    FROM (
        -- The order is that of a login: the role in this database, the role, the database, everyone.
        SELECT lower(split_part(entry, '=', 1)),
               (array_agg(substr(entry, strpos(entry, '=') + 1) ORDER BY level))[1],
               array_agg(level ORDER BY level)
        FROM pg_db_role_setting s, unnest(s.setconfig) entry,
             LATERAL (SELECT 2 * (s.setrole = 0)::int + (s.setdatabase = 0)::int) precedence (level)
        WHERE s.setrole IN (r.oid, 0)
          AND s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        GROUP BY 1) d (name, value, levels)
    -- An extension's settings that only a superuser may set cannot be imitated, and are about logging.
    WHERE d.name NOT LIKE '%.%' OR NOT EXISTS (SELECT FROM pg_settings WHERE lower(name) = d.name AND context <> 'user')
) defaults (in_force, levels)
