-- The statements that may claim jobs. The part in braces is filled in by claims.go.
SELECT json_agg(s) FROM (
    SELECT query AS source FROM {schema}.pg_stat_statements
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND length(query) <= 20000
      AND query ~* '\m(update|delete|pg_try_advisory\w*)\M' AND query ~* '\m(locked|limit|fetch)\M'
      -- Leave out definitions, and blindspot's own probes.
      AND query !~* '^\s*(create|do|explain)\M|^select from|\mblindspot[_.]'
    GROUP BY query ORDER BY sum(calls) DESC, query LIMIT 1000) s
