FOR item IN
    -- OFFSET 0 keeps this an index lookup. The catalog's statistics know nothing of the new functions.
    SELECT tgrelid::regclass AS job_table, tgname FROM pg_trigger, LATERAL (SELECT proname, pronamespace FROM pg_proc WHERE oid = tgfoid OFFSET 0) p
    WHERE p.pronamespace = 'blindspot'::regnamespace AND tgparentid = 0
      AND (current_setting('max_prepared_transactions') <> '0' OR (tgname::text, p.proname::text, tgrelid::regclass) NOT IN ({{.WantedTriggers}}))
    ORDER BY tgrelid
LOOP
    -- Without this, dropping a partitioned table's trigger deadlocks with inserts.
    EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', item.job_table);
    EXECUTE format('DROP TRIGGER %I ON %s', item.tgname, item.job_table);
END LOOP;
-- Each DROP holds a lock until the commit, and a full lock table fails the application's
-- statements too. No trigger uses these objects now, so some can wait for another run.
FOR item IN
    SELECT object, row_number() OVER () > (SELECT greatest({{.LockTableSize}} - count(*), 100) FROM pg_locks) AS too_many FROM (
        SELECT 'FUNCTION ' || oid::regprocedure, proname FROM pg_proc WHERE pronamespace = 'blindspot'::regnamespace
        UNION ALL
        SELECT 'SEQUENCE ' || oid::regclass, relname FROM pg_class WHERE relnamespace = 'blindspot'::regnamespace AND relkind = 'S'
    ) objects (object, name)
    WHERE substring(name, '^[a-z_]+_([0-9a-f]{16})$') <> ALL ({{.WantedIDs}}) AND name ~ '_[0-9a-f]{16}$'
LOOP
    IF item.too_many THEN
        RAISE WARNING '{{.RunAgain}}';
        EXIT;
    END IF;
    EXECUTE 'DROP ' || item.object;
END LOOP;
