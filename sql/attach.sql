IF current_setting('max_prepared_transactions') <> '0' THEN
    RAISE WARNING 'left the triggers out, because max_prepared_transactions is above 0 and a transaction that has notified cannot be prepared; blindspot will find hidden jobs by its periodic sweeps';
ELSE
    FOR item IN
        SELECT function, relation, relkind = 'p' AS partitioned FROM ({{.WantedTriggers}}) wanted JOIN pg_class c ON c.oid = relation
        WHERE (to_regproc('blindspot.' || function), relation) NOT IN (
            SELECT tgfoid, tgrelid FROM pg_trigger WHERE tgnewtable IS NULL) -- Version 1's trigger has a transition table, and is replaced.
        ORDER BY function LIKE 'polled%', relation
    LOOP
        IF item.function LIKE 'polled%' THEN
            -- A partition that is itself a queue's table has two of these, so the name has the ID.
            EXECUTE format('CREATE TRIGGER %I AFTER UPDATE OR DELETE ON %s FOR EACH STATEMENT EXECUTE FUNCTION blindspot.%I()',
                replace(item.function, 'polled', 'blindspot_poll'), item.relation, item.function);
        ELSE
            -- A statement trigger on a partitioned table would miss inserts aimed at a partition.
            IF item.partitioned THEN
                EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', item.relation);
            END IF;
            EXECUTE format('CREATE OR REPLACE TRIGGER blindspot_notice AFTER INSERT ON %s FOR EACH %s EXECUTE FUNCTION blindspot.%I()',
                item.relation, CASE WHEN item.partitioned THEN 'ROW' ELSE 'STATEMENT' END, item.function);
        END IF;
    END LOOP;
    FOR item IN SELECT tgrelid::regclass AS job_table, tgname FROM pg_trigger
                WHERE tgenabled NOT IN ('O', 'A') AND (SELECT pronamespace FROM pg_proc WHERE oid = tgfoid) = 'blindspot'::regnamespace LOOP
        EXECUTE format('ALTER TABLE %s ENABLE TRIGGER %I', item.job_table, item.tgname);
    END LOOP;
END IF;
