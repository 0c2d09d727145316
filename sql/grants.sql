-- Revoke everything first, because default privileges and earlier installs may have granted more.
FOR item IN
    SELECT DISTINCT object, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
    FROM (
        SELECT 'SCHEMA blindspot', nspowner, nspacl FROM pg_namespace WHERE nspname = 'blindspot'
        UNION ALL
        SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class WHERE relnamespace = 'blindspot'::regnamespace
        UNION ALL
        SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc WHERE pronamespace = 'blindspot'::regnamespace
    ) objects (object, owner, acl), aclexplode(acl)
    WHERE grantee <> owner AND pg_has_role(owner, 'USAGE')
LOOP
    EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', item.object, item.grantee);
END LOOP;

-- pg_dump reads every sequence, whoever runs it. These hold only times, and where a waiting job is on disk.
GRANT USAGE ON SCHEMA blindspot TO PUBLIC;
GRANT SELECT ON ALL SEQUENCES IN SCHEMA blindspot TO PUBLIC;

GRANT EXECUTE ON FUNCTION blindspot.listen(), blindspot.send_test(text), blindspot.status(), blindspot.rules_stamp(text),
    blindspot.canary_error(text) TO {{.Watchers}};
GRANT SELECT ON blindspot.canary TO {{.Readers}};
GRANT EXECUTE ON FUNCTION blindspot.canary(text), blindspot.queues(), blindspot.stop_at_first_job() TO {{.Readers}};
{{- range .PollTriggers}}
GRANT EXECUTE ON FUNCTION blindspot.ask_{{.ID}} TO {{$.Watchers}};
GRANT EXECUTE ON FUNCTION blindspot.questions_{{.ID}}, blindspot.answer_{{.ID}}, blindspot.stop_at_first_job() TO PUBLIC;
{{- end}}

-- Where possible the watcher owns the function that asks whether jobs are pending.
-- It is known to see every job, and it has fewer rights than the installer.
GRANT CREATE ON SCHEMA blindspot TO {{.Watchers}};
{{- range .Queues}}
GRANT EXECUTE ON FUNCTION blindspot.canary_{{.ID}}(), blindspot.pending_{{.ID}}(boolean), blindspot.miss_{{.ID}}() TO {{.ReaderList}};
GRANT EXECUTE ON FUNCTION blindspot.pending_{{.ID}}(boolean) TO {{ident .Watcher}};
IF pg_has_role({{literal .Watcher}}, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END) THEN
    ALTER FUNCTION blindspot.pending_{{.ID}}(boolean) OWNER TO {{ident .Watcher}};
ELSIF row_security_active({{literal .Table}}) OR NOT has_any_column_privilege({{literal .Table}}, 'SELECT') THEN
    RAISE WARNING 'the canary of queue {{.Name}} can miss hidden jobs, because % cannot see them all; run GRANT % TO %, install again, and revoke it',
        quote_ident(current_user), quote_ident({{literal .Watcher}}), quote_ident(current_user);
END IF;
{{- end}}
FOR item IN SELECT rolname FROM pg_roles, pg_namespace n
            WHERE rolname = ANY ({{.WatcherNames}}) AND n.nspname = 'blindspot' AND n.nspowner <> pg_roles.oid LOOP
    EXECUTE format('REVOKE CREATE ON SCHEMA blindspot FROM %I', item.rolname);
END LOOP;
