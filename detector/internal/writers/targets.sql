-- The tables of some names, in every schema, and what keeps a role from writing them.
-- $1 the names, $2 the role.
SELECT json_agg(json_build_object(
    'Schema', n.nspname,
    'Raw', c.relname,
    'Name', format('%I.%I', n.nspname, c.relname),
    'Denied', ARRAY(
        SELECT command FROM unnest('{insert,update,delete}'::text[]) command
        WHERE NOT has_schema_privilege(r.oid, n.oid, 'USAGE')
           OR NOT CASE command WHEN 'delete' THEN has_table_privilege(r.oid, c.oid, command)
                               ELSE has_any_column_privilege(r.oid, c.oid, command) END),
    'NoPolicy', ARRAY(
        SELECT command FROM (VALUES ('insert', 'a'), ('update', 'w'), ('delete', 'd')) commands (command, letter)
        WHERE c.relrowsecurity AND NOT (r.rolsuper OR r.rolbypassrls)
          AND (c.relforcerowsecurity OR NOT pg_has_role(r.oid, c.relowner, 'USAGE'))
          AND NOT EXISTS (
              SELECT FROM pg_policy p, unnest(p.polroles) o
              WHERE p.polrelid = c.oid AND p.polpermissive AND p.polcmd::text IN ('*', letter)
                AND CASE WHEN o = 0 THEN true ELSE pg_has_role(r.oid, o, 'USAGE') END))
) ORDER BY n.nspname)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, pg_roles r
WHERE c.relname = ANY ($1::name[]) AND c.relkind IN ('r', 'p', 'v', 'f') AND c.relpersistence <> 't' AND r.oid = $2::oid
