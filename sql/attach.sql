IF current_setting('max_prepared_transactions') <> '0' THEN
    RAISE WARNING 'left the triggers out, because max_prepared_transactions is above 0 and a transaction that has notified cannot be prepared; blindspot will find hidden jobs by its periodic sweeps';
ELSE
    FOR item IN
        SELECT name, function, relation, relkind = 'p' AS partitioned FROM ({{.WantedTriggers}}) wanted JOIN pg_class c ON c.oid = relation
        WHERE (name::name, to_regproc('blindspot.' || function), relation) NOT IN (
            SELECT tgname, tgfoid, tgrelid FROM pg_trigger WHERE tgnewtable IS NULL) -- Version 1's trigger has a transition table, and is replaced.
        ORDER BY function LIKE 'polled%', relkind <> 'p', relation
    LOOP
        IF item.partitioned AND item.function LIKE 'inserted%' THEN
            EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', item.relation);
        END IF;
        EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER %s ON %s FOR EACH %s EXECUTE FUNCTION blindspot.%I()',
            item.name, CASE WHEN item.function LIKE 'polled%' THEN 'UPDATE OR DELETE' ELSE 'INSERT' END, item.relation,
            CASE WHEN item.name ^@ 'blindspot_row_' THEN 'ROW' ELSE 'STATEMENT' END, item.function);
    END LOOP;
    FOR item IN SELECT tgrelid::regclass AS job_table, tgname FROM pg_trigger t
                WHERE tgenabled NOT IN ('O', 'A') AND (SELECT pronamespace FROM pg_proc WHERE oid = tgfoid) = 'blindspot'::regnamespace
                    AND NOT {{.Redundant}} LOOP
        EXECUTE format('ALTER TABLE %s ENABLE TRIGGER %I', item.job_table, item.tgname);
    END LOOP;
    -- This comes second, because enabling a table's row trigger enables its partitions' too.
    FOR item IN SELECT tgrelid::regclass AS job_table, tgname FROM pg_trigger t
                WHERE tgenabled = 'O' AND tgname ^@ 'blindspot_row_' AND {{.Redundant}}
                    AND pg_has_role((SELECT relowner FROM pg_class WHERE oid = tgrelid), 'USAGE') LOOP
        EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', item.job_table, item.tgname);
    END LOOP;
END IF;
