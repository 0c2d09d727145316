PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
PERFORM pg_advisory_xact_lock(hashtext('blindspot install'));
-- While this waits for a lock, inserts wait behind it. Giving up well within
-- deadlock_timeout means that it is never the application that is cancelled.
PERFORM set_config('lock_timeout', '250ms', true);

IF to_regclass('blindspot.installation') IS NOT NULL THEN
    IF NOT (SELECT relkind = 'r' AND pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass('blindspot.installation')) THEN
        RAISE insufficient_privilege USING MESSAGE = 'blindspot was installed here by another role';
    END IF;
    IF (SELECT version FROM blindspot.installation) > {{.Version}} THEN
        RAISE 'a later release of blindspot was installed here' USING HINT = 'Use that release, or a later one.';
    END IF;
END IF;
