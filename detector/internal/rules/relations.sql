-- The given relations and those that they lead to through views and policies, each
-- with the privileges and policies of the role that reads it (its actor).
-- $1 relations, $2 their actors, $3 their uses, $4 the claimer, $5 the watcher,
-- $6 the names of end users' roles.
WITH RECURSIVE reached (relid, actor, use) AS (
    SELECT * FROM unnest($1::oid[], $2::oid[], $3::text[])
    UNION
    SELECT next.relid, next.actor, next.use
    FROM reached r
    JOIN pg_class c ON c.oid = r.relid,
    LATERAL (
        SELECT d.refobjid,
               CASE WHEN NOT EXISTS (SELECT FROM pg_options_to_table(c.reloptions)
                                     WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::bool END)
                    THEN c.relowner
                    WHEN r.use = 'watcher' THEN $5::oid
                    ELSE $4::oid END,
               r.use
        FROM pg_rewrite w
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid AND d.refclassid = 'pg_class'::regclass
        WHERE c.relkind = 'v' AND w.ev_class = c.oid AND w.ev_type = '1'
        UNION
        SELECT d.refobjid, r.actor, 'policy'
        FROM pg_policy p
        JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_class'::regclass
        WHERE p.polrelid = c.oid AND p.polcmd <> 'a' AND r.use NOT IN ('watcher', 'direct', 'library')
          AND EXISTS (SELECT FROM unnest(p.polroles) o WHERE CASE WHEN o = 0 THEN true ELSE pg_has_role(r.actor, o, 'USAGE') END)
    ) next (relid, actor, use)
    WHERE next.relid <> r.relid
),
end_users AS (SELECT oid FROM pg_roles WHERE rolname = ANY ($6::name[]))
SELECT json_agg(json_build_object(
    'OID', c.oid::int8,
    'Name', format('%I.%I', n.nspname, c.relname),
    'Bare', quote_ident(c.relname),
    'Schema', quote_ident(n.nspname),
    'Kind', c.relkind,
    'Owner', c.relowner::regrole::text,
    'Ownership', json_build_object(
        'BySuperuser', owner.rolsuper,
        'MayCreate', has_schema_privilege(c.relowner, n.oid, 'CREATE'),
        'SchemaOwner', n.nspowner::regrole::text,
        'SchemaBySuperuser', (SELECT rolsuper FROM pg_roles WHERE oid = n.nspowner),
        'SchemaByActor', pg_has_role(r.actor, n.nspowner, 'USAGE')),
    'Columns', CASE WHEN r.use IN ('path', 'policy') THEN (
        SELECT json_agg(json_build_object(
            'Raw', attname, 'Name', quote_ident(attname), 'TypeName', format_type(atttypid, atttypmod),
            'Collation', CASE WHEN attcollation NOT IN (0, 100) THEN attcollation::regcollation::text END,
            'Default', CASE WHEN attidentity <> '' THEN 'nextval()' WHEN atthasdef THEN (
                SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END,
            'Generated', attgenerated <> '') ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) END,
    'Triggers', CASE WHEN r.use = 'path' AND c.relrowsecurity THEN (
        SELECT json_agg(json_build_object('Function', f.oid::int8, 'Source', f.prosrc,
            'Language', (SELECT lanname FROM pg_language WHERE oid = f.prolang),
            'Call', substring(pg_get_triggerdef(t.oid) FROM ' EXECUTE FUNCTION .*')))
        FROM pg_trigger t, LATERAL (SELECT * FROM pg_proc WHERE oid = t.tgfoid OFFSET 0) f
        WHERE t.tgrelid = c.oid AND t.tgtype & 19 = 19 AND t.tgenabled <> 'D') END,
    'Parents', (SELECT json_agg(inhparent::int8) FROM pg_inherits WHERE inhrelid = c.oid),
    'Use', r.use,
    'Actor', r.actor::int8,
    'RowSecurity', c.relrowsecurity,
    'Forced', c.relforcerowsecurity,
    'OwnedByActor', pg_has_role(r.actor, c.relowner, 'USAGE'),
    'Bound', c.relrowsecurity AND NOT (who.rolsuper OR who.rolbypassrls)
             AND (c.relforcerowsecurity OR NOT pg_has_role(r.actor, c.relowner, 'USAGE')),
    'SchemaUsage', has_schema_privilege(r.actor, n.oid, 'USAGE'),
    'Privileges', (
        SELECT json_object_agg(command, json_build_object(
            'Whole', has_table_privilege(r.actor, c.oid, command),
            'Columns', CASE WHEN command <> 'delete' AND NOT has_table_privilege(r.actor, c.oid, command) THEN (
                SELECT json_agg(quote_ident(a.attname) ORDER BY a.attnum)
                FROM pg_attribute a
                WHERE a.attrelid = c.oid AND NOT a.attisdropped
                  AND has_column_privilege(r.actor, c.oid, a.attnum, command)) END))
        FROM unnest('{select,insert,update,delete}'::text[]) command),
    'Public', has_any_column_privilege('public', c.oid, 'SELECT')
              OR EXISTS (SELECT FROM end_users e WHERE has_any_column_privilege(e.oid, c.oid, 'SELECT')),
    'Grantees', acl.names,
    'Shared', acl.others
              OR c.relforcerowsecurity AND c.relowner <> r.actor AND NOT (owner.rolsuper OR owner.rolbypassrls)
              OR EXISTS (SELECT FROM pg_auth_members
                         WHERE roleid IN ('pg_read_all_data'::regrole, 'pg_write_all_data'::regrole) AND member NOT IN ($4::oid, $5::oid)),
    'Definition', CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
    'Options', CASE WHEN c.relkind = 'v' THEN c.reloptions END,
    'Rewritten', c.relkind = 'v' AND (
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 64 <> 0 AND tgtype & 24 <> 0)
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type IN ('2', '4'))),
    'Calls', (
        SELECT json_agg(DISTINCT d.refobjid::int8)
        FROM pg_rewrite w
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid AND d.refclassid = 'pg_proc'::regclass
        WHERE w.ev_class = c.oid AND w.ev_type = '1'),
    'Policies', (
        SELECT json_agg(json_build_object(
            'Raw', p.polname,
            'Name', quote_ident(p.polname),
            'Command', CASE p.polcmd WHEN 'r' THEN 'select' WHEN 'a' THEN 'insert' WHEN 'w' THEN 'update' WHEN 'd' THEN 'delete' ELSE 'all' END,
            'Restrictive', NOT p.polpermissive,
            'Using', pg_get_expr(p.polqual, p.polrelid),
            'Check', pg_get_expr(p.polwithcheck, p.polrelid),
            'Roles', granted.names,
            'ForActor', granted.to_actor,
            'ForEndUsers', granted.to_end_users,
            'Calls', needs.functions,
            'Reads', needs.relations,
            'Columns', (
                SELECT json_agg(json_build_object('Raw', a.attname, 'Name', quote_ident(a.attname), 'Type', a.atttypid::int8))
                FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = ANY (needs.columns))
        ) ORDER BY p.polname)
        FROM pg_policy p,
        LATERAL (
            SELECT json_agg(name ORDER BY name) AS names,
                   bool_or(CASE WHEN o = 0 THEN true ELSE pg_has_role(r.actor, o, 'USAGE') END) AS to_actor,
                   bool_or(CASE WHEN o = 0 THEN true
                                ELSE EXISTS (SELECT FROM end_users e WHERE pg_has_role(e.oid, o, 'USAGE')) END) AS to_end_users
            FROM unnest(p.polroles) o, LATERAL (SELECT CASE WHEN o = 0 THEN 'PUBLIC' ELSE o::regrole::text END) written (name)) granted,
        LATERAL (
            SELECT json_agg(DISTINCT d.refobjid::int8) FILTER (WHERE d.refclassid = 'pg_proc'::regclass) AS functions,
                   json_agg(DISTINCT d.refobjid::int8) FILTER (WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid <> c.oid) AS relations,
                   array_agg(d.refobjsubid) FILTER (WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid) AS columns
            FROM pg_depend d WHERE d.classid = 'pg_policy'::regclass AND d.objid = p.oid) needs
        WHERE p.polrelid = c.oid)
) ORDER BY n.nspname, c.relname, r.use, r.actor)
FROM reached r,
-- OFFSET 0 keeps these as index lookups, however large the catalog.
LATERAL (SELECT * FROM pg_class WHERE oid = r.relid AND relkind IN ('r', 'p', 'v', 'm', 'f') OFFSET 0) c,
LATERAL (SELECT * FROM pg_namespace WHERE oid = c.relnamespace OFFSET 0) n,
LATERAL (SELECT rolsuper, rolbypassrls FROM pg_roles WHERE oid = r.actor OFFSET 0) who,
LATERAL (SELECT rolsuper, rolbypassrls FROM pg_roles WHERE oid = c.relowner OFFSET 0) owner,
LATERAL (
    SELECT json_agg(DISTINCT grantee::regrole::text) FILTER (WHERE grantee <> 0),
           coalesce(bool_or(grantee NOT IN (r.actor, c.relowner, $4::oid, $5::oid)), false)
    FROM (SELECT c.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) lists (list), aclexplode(list)
) acl (names, others)
