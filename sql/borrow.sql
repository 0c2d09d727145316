-- A watcher that can become the worker needs no probe functions.
SELECT jsonb_agg(probe) INTO probes FROM jsonb_array_elements({{literal .ProbesJSON}}) probe
WHERE EXISTS (SELECT FROM jsonb_array_elements_text(probe -> 'callers') watcher WHERE NOT pg_has_role(watcher, probe ->> 'worker', may_set));

-- Only a member of a role can give it a function. An installer who may grant the role takes it for this transaction alone.
FOR item IN
    SELECT oid, rolname FROM pg_roles r
    WHERE rolname IN (SELECT unnest({{.WatcherNames}}) UNION SELECT jsonb_array_elements(probes) ->> 'role') AND NOT pg_has_role(oid, may_set)
      -- Giving the role back would also take away what the installer had granted itself.
      AND NOT EXISTS (SELECT FROM pg_auth_members WHERE roleid = r.oid AND grantor = member AND pg_get_userbyid(member) = current_user)
LOOP
    BEGIN
        EXECUTE format('GRANT %I TO %I', item.rolname, current_user);
        borrowed := borrowed || item.rolname;
    EXCEPTION WHEN insufficient_privilege OR invalid_grant_operation THEN
        NULL; -- A warning follows if it matters.
    END;
END LOOP;
