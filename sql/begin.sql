PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
-- While this waits for a lock, inserts wait behind it. Giving up well within
-- deadlock_timeout means that it is never the application that is cancelled.
PERFORM set_config('lock_timeout', '250ms', true);
PERFORM pg_advisory_xact_lock(hashtext('blindspot install'));

-- The version is read from the function's source. Calling it would be unsafe until its owner is known.
SELECT substring(prosrc, '[0-9]+')::int AS version, proowner::regrole AS owner INTO installed
FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = 'blindspot' AND proname = 'version';
IF NOT pg_has_role(installed.owner, 'USAGE') THEN
    RAISE 'blindspot was installed here by another role, %', installed.owner USING HINT = 'Run this as that role (--admin URL).';
ELSIF installed.version > {{.Version}} THEN
    RAISE 'a later release of blindspot was installed here' USING HINT = 'Use that release, or a later one.';
END IF;
{{- with .Queues}}

-- A queue takes about 11 locks. The lock table can grow to about twice its stated size.
IF {{len .}} * 6.4 > {{$.LockTableSize}} THEN
    RAISE 'this server''s lock table has room to install % queues in one database, and not {{len .}}', floor({{$.LockTableSize}} / 6.4)
        USING HINT = format('Raise max_locks_per_transaction to %s, and restart the server.', ceil({{len .}} * 6.4 / current_setting('max_connections')::int));
END IF;
{{- end}}
