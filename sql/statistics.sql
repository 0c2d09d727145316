-- The polls of table $1 that are only a SELECT. $2 matches the columns that `pending`
-- reads and $3 the others. The parts in braces are filled in by statistics.go.
WITH job_table AS MATERIALIZED (
    SELECT pg_catalog.lower(relname) AS name,
        -- Where several schemas have such a table, a bare name could mean any of them.
        pg_catalog.format(E'\\mfrom\\s+(only\\s+)?("?%s"?\\.)%s"?%s(?!\\w)',
            pg_catalog.regexp_replace(pg_catalog.lower(nspname), E'\\W', '.', 'g'),
            (SELECT '?' FROM pg_catalog.pg_class namesake WHERE namesake.relname = c.relname HAVING pg_catalog.count(*) = 1),
            pg_catalog.regexp_replace(pg_catalog.lower(relname), E'\\W', '.', 'g')) AS pattern
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1::pg_catalog.oid
),
mentions AS MATERIALIZED (
    SELECT userid, queryid, calls, rows, {code} AS statement, pattern
    FROM {schema}.pg_stat_statements, job_table
    WHERE dbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
      AND pg_catalog.strpos(pg_catalog.lower(query COLLATE "C"), name) > 0
      -- blindspot's own probes are booked to the worker too.
      AND query !~ E'\\mblindspot_(job|key|version|place)\\M|^SELECT FROM|^EXPLAIN|\\mblindspot\\.'
),
candidate AS MATERIALIZED (
    SELECT *, {claim} AS claims,
        pg_catalog.regexp_replace(coalesce(pg_catalog.substring(statement, E'\\mwhere\\M.*'), ''), E'\\m(order\\s+by|limit|fetch|for)\\M.*', '') AS condition
    FROM mentions WHERE statement ~ pattern
)
SELECT pg_catalog.json_agg(poll) FROM (
    SELECT pg_catalog.concat(userid, ' ', queryid) AS id, rolname AS role, sum(calls) AS calls, sum(rows) AS rows,
        pg_catalog.bool_or(condition ~ $3 OR statement ~ E'\\mjoin\\M') AS narrow,
        pg_catalog.dense_rank() OVER (ORDER BY min(
            CASE WHEN NOT claims THEN pg_catalog.regexp_replace(statement, E'^.*\\mwhere\\M|[\\s\\d$;]', '', 'g') END)) AS search
    FROM candidate JOIN pg_catalog.pg_roles ON pg_roles.oid = userid
    WHERE statement ~ E'^[\\s0(]*(select|with)\\M' AND NOT {writing} AND (claims
        -- A SELECT that locks nothing may be a page that lists jobs. It counts only if it asks
        -- for the first pending jobs, and no statement is known that claims them with a lock.
        OR NOT EXISTS (SELECT FROM candidate WHERE claims) AND {limited} AND condition ~ $2 AND condition !~ $3
            AND statement !~ E'\\m(for|desc|offset|count|exists|group)\\M')
    GROUP BY userid, queryid, rolname
) poll
