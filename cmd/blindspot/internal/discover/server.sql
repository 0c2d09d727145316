-- The login, the roles, and every table's columns. It takes no lock on any table.
WITH version AS (SELECT current_setting('server_version_num')::int AS number)
SELECT json_build_object(
    'Version', version.number,
    'Login', session_user,
    'Me', current_user,
    'Database', (
        SELECT json_build_object('Raw', datname, 'Name', quote_ident(datname), 'Owner', pg_get_userbyid(datdba),
            'Open', has_database_privilege('public', oid, 'CONNECT'))
        FROM pg_database WHERE datname = current_database()),
    'OtherDatabases', (
        SELECT json_agg(quote_ident(datname) ORDER BY datname) FROM pg_database
        WHERE NOT datistemplate AND datname <> current_database() AND has_database_privilege(oid, 'CONNECT')),
    'GuardedForPublic', (
        SELECT min(format('%s.%I', relnamespace::regnamespace, relname)) FROM pg_class
        WHERE relrowsecurity AND has_schema_privilege('public', relnamespace, 'USAGE')
          AND (has_any_column_privilege('public', oid, 'SELECT, INSERT, UPDATE') OR has_table_privilege('public', oid, 'DELETE'))),
    'Schemas', (
        SELECT json_object_agg(nspname, json_build_object('Raw', nspname, 'Name', quote_ident(nspname),
            'Owner', pg_get_userbyid(nspowner), 'Open', has_schema_privilege('public', oid, 'USAGE'),
            'Writable', has_schema_privilege('public', oid, 'CREATE')))
        FROM pg_namespace),
    'Roles', (
        WITH powerful AS MATERIALIZED (
            SELECT oid FROM pg_roles WHERE rolsuper OR rolcreaterole OR rolname ~ '^pg_.*_server_'
        ), end_users AS MATERIALIZED (
            SELECT oid FROM pg_roles WHERE rolname IN ('anon', 'authenticated', 'web_anon')
        ), no_password AS MATERIALIZED (
            SELECT oid FROM pg_roles WHERE rolname IN ('rds_iam', 'rds_ad')
        )
        SELECT json_object_agg(r.rolname, json_build_object(
            'Raw', r.rolname,
            'Name', quote_ident(r.rolname),
            'CanLogin', r.rolcanlogin,
            'Superuser', r.rolsuper,
            'CreateRole', r.rolcreaterole,
            'BypassRLS', r.rolbypassrls,
            'Powerful', EXISTS (SELECT FROM powerful p WHERE pg_has_role(r.oid, p.oid, 'MEMBER')),
            'NoPasswordVia', (SELECT min(n.oid::regrole::text) FROM no_password n WHERE pg_has_role(r.oid, n.oid, 'MEMBER') AND NOT r.rolsuper),
            'EndUsers', EXISTS (SELECT FROM end_users e WHERE pg_has_role(e.oid, r.oid, 'USAGE')),
            'ThroughAPI', EXISTS (
                SELECT FROM pg_roles a WHERE a.rolname = 'authenticator' AND pg_has_role(a.oid, r.oid, 'MEMBER')),
            'Inherited', pg_has_role(r.oid, 'USAGE'),
            'Assumable', pg_has_role(r.oid, CASE WHEN version.number < 160000 THEN 'MEMBER' ELSE 'SET' END),
            'Administered', pg_has_role(r.oid, 'MEMBER WITH ADMIN OPTION')))
        FROM pg_roles r),
    'Tables', (
        SELECT json_agg(json_build_object(
            'OID', c.oid::int8,
            'Schema', n.nspname,
            'Raw', c.relname,
            'Name', format('%I.%I', n.nspname, c.relname),
            'Owner', pg_get_userbyid(c.relowner),
            'Partition', c.relispartition,
            'Extension', c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'),
            'Columns', (
                SELECT json_agg(json_build_object('Raw', a.attname, 'Name', quote_ident(a.attname), 'NotNull', a.attnotnull,
                    'Type', coalesce(nullif(t.typbasetype, 0), t.oid)::int8, 'Category', t.typcategory) ORDER BY a.attnum)
                FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
                WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped)
        ) ORDER BY n.nspname, c.relname)
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^(pg_|information_schema$|blindspot$)'))
FROM version
