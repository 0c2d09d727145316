-- Signs of a consumer that leave the set of pending jobs as it is.
-- $1 the table, $2 the table locks that a consumer may hold.
WITH RECURSIVE family (oid) AS (
    SELECT $1::oid
    UNION ALL
    SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid
),
locks AS MATERIALIZED (SELECT * FROM pg_catalog.pg_locks WHERE granted)
SELECT
    (SELECT sum(pg_catalog.pg_stat_get_tuples_updated(oid) + pg_catalog.pg_stat_get_tuples_deleted(oid)) FROM family),
    -- A transaction gets an ID when it locks a row, which a probe never does.
    EXISTS (
        SELECT FROM locks on_table JOIN locks own USING (virtualtransaction)
        WHERE on_table.relation IN (SELECT oid FROM family)
          AND on_table.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
          AND on_table.mode = ANY ($2::text[]) AND own.locktype = 'transactionid')
