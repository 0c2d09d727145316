-- Revoke everything first, because default privileges and earlier installs may have granted more.
FOR item IN
    SELECT DISTINCT object, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
    FROM (
        SELECT 'SCHEMA blindspot', nspowner, nspacl FROM pg_namespace WHERE nspname = 'blindspot'
        UNION ALL
        SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class WHERE relnamespace = 'blindspot'::regnamespace
        UNION ALL
        SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc WHERE pronamespace = 'blindspot'::regnamespace AND proname !~ '^probe_[0-9a-f]{16}$'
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
{{- with .PollTriggers}}
GRANT EXECUTE ON FUNCTION {{range $i, $t := .}}{{if $i}}, {{end}}blindspot.ask_{{.ID}}{{end}} TO {{$.Watchers}};
GRANT EXECUTE ON FUNCTION {{range .}}blindspot.questions_{{.ID}}, blindspot.answer_{{.ID}}, {{end}}blindspot.stop_at_first_job() TO PUBLIC;
{{- end}}

-- Where possible the watcher owns the function that asks whether jobs are pending.
-- It is known to see every job, and it has fewer rights than the installer.
GRANT CREATE ON SCHEMA blindspot TO {{.Watchers}};
FOR item IN SELECT * FROM (VALUES
    {{- range $i, $_ := .Queues}}{{if $i}},{{end}}
    ('{{.Name}}', '{{.ID}}', {{literal .Table}}, {{literal .Watcher}}::name, {{literal .ReaderList}})
    {{- end}}) queues (name, id, job_table, watcher, readers)
LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION blindspot.canary_%s, blindspot.pending_%1$s, blindspot.miss_%1$s TO %s', item.id, item.readers);
    EXECUTE format('GRANT EXECUTE ON FUNCTION blindspot.pending_%s TO %I', item.id, item.watcher);
    IF pg_has_role(item.watcher, may_set) THEN
        EXECUTE format('ALTER FUNCTION blindspot.pending_%s OWNER TO %I', item.id, item.watcher);
    ELSIF row_security_active(item.job_table) OR NOT has_any_column_privilege(item.job_table, 'SELECT') THEN
        RAISE WARNING 'the canary of queue % can miss hidden jobs, because % cannot see them all; run GRANT % TO %, install again, and revoke it',
            item.name, quote_ident(current_user), quote_ident(item.watcher), quote_ident(current_user);
    END IF;
END LOOP;
FOR item IN SELECT rolname FROM pg_roles, pg_namespace n
            WHERE rolname = ANY ({{.WatcherNames}}) AND n.nspname = 'blindspot' AND n.nspowner <> pg_roles.oid LOOP
    EXECUTE format('REVOKE CREATE ON SCHEMA blindspot FROM %I', item.rolname);
END LOOP;
