-- What some pending jobs show of a consumer. The parts in braces are filled in
-- for each queue. It returns whether all are paused, how many there are in each
-- bucket, and the open transactions that may have one locked.
WITH job AS MATERIALIZED (
    SELECT {xmax} AS marker, {bucket} AS bucket, pg_catalog.count(*) AS jobs, pg_catalog.bool_and({paused} IS TRUE) AS paused
    FROM {table} WHERE {condition}
    GROUP BY 1, 2
),
-- xmax is the last transaction that locked or changed a row, however long ago, or
-- else a multixact that lists several. SQL cannot tell which, so both are tried.
-- Only a multixact records the lock's mode.
marker AS (SELECT DISTINCT marker AS id FROM job WHERE marker <> '0'),
locker (id, exclusive) AS (
    SELECT id, false FROM marker
    UNION ALL
    SELECT member.xid, true
    FROM marker, pg_catalog.pg_get_multixact_members(CASE
        WHEN pg_catalog.mxid_age(id) BETWEEN 1 AND (
            SELECT pg_catalog.mxid_age(datminmxid) FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
        THEN id END) member
    WHERE member.mode NOT IN ('keysh', 'sh')
),
running AS MATERIALIZED (
    SELECT id, exclusive
    FROM locker, pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()) oldest
    WHERE CASE WHEN pg_catalog.age(id) BETWEEN 1 AND pg_catalog.age(oldest::xid) THEN
        pg_catalog.pg_xact_status((oldest::text::int8 + pg_catalog.age(oldest::xid) - pg_catalog.age(id))::text::xid8) = 'in progress' END
),
family AS (
    WITH RECURSIVE below (oid) AS (
        SELECT {table_oid}::oid UNION ALL SELECT inhrelid FROM pg_catalog.pg_inherits JOIN below ON inhparent = below.oid)
    SELECT oid FROM below
),
-- A transaction has an ID once it has written or locked a row, which a probe never does.
holder AS MATERIALIZED (
    SELECT virtualtransaction, min(pid) AS pid,
        pg_catalog.array_agg(transactionid) FILTER (WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock') AS ids,
        max(pg_catalog.age(transactionid)) FILTER (WHERE mode = 'ExclusiveLock') AS age,
        pg_catalog.bool_or(mode = 'RowShareLock' AND relation IN (SELECT oid FROM family)) IS TRUE AS locks,
        pg_catalog.bool_or(mode = 'RowExclusiveLock' AND relation IN (SELECT oid FROM family)) IS TRUE AS writes,
        -- Writing a row that refers to a job locks the job FOR KEY SHARE.
        pg_catalog.bool_or(mode = 'RowExclusiveLock' AND relation IN (
            SELECT conrelid FROM pg_catalog.pg_constraint WHERE confrelid IN (SELECT oid FROM family))) IS TRUE AS refers
    FROM pg_catalog.pg_locks
    WHERE granted AND (database IS NULL OR database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()))
    GROUP BY virtualtransaction
),
evidence (virtualtransaction, pid, exclusive, referring) AS (
    SELECT virtualtransaction, pid, exclusive OR NOT locks, locks AND refers
    FROM running JOIN holder ON id = ANY (ids)
    WHERE locks OR writes
    UNION ALL
    -- A released savepoint is not in pg_locks, so it may belong to any older transaction.
    SELECT virtualtransaction, pid, exclusive, EXISTS (SELECT FROM holder WHERE locks AND refers)
    FROM running JOIN holder ON holder.age > pg_catalog.age(id)
    WHERE (locks OR writes) AND NOT EXISTS (SELECT FROM holder WHERE id = ANY (ids))
    UNION ALL
    -- A watcher with column grants cannot read xmax, so any FOR UPDATE on the table counts.
    SELECT virtualtransaction, pid, false, refers
    FROM holder
    WHERE EXISTS (SELECT FROM job WHERE marker IS NULL) AND locks AND ids IS NOT NULL
)
SELECT
    (SELECT pg_catalog.bool_and(paused) FROM job),
    (SELECT pg_catalog.json_object_agg(bucket, jobs) FROM (SELECT bucket, sum(jobs) AS jobs FROM job GROUP BY bucket) buckets),
    (SELECT pg_catalog.json_agg(pg_catalog.json_build_object(
        'Transaction', virtualtransaction, 'Exclusive', exclusive, 'Referring', referring, 'ByWorker', pid IN ({worker_sessions})))
     FROM (SELECT DISTINCT * FROM evidence) evidence)
