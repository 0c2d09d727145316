-- The triggers of a table and its partitions that fire for some commands, with the rights of whoever runs those.
-- $1 the table, $2 the commands.
SELECT json_agg(DISTINCT jsonb_build_object(
    'Trigger', quote_ident(t.tgname),
    'Function', p.oid::regprocedure::text,
    'Schema', n.nspname,
    'Source', p.prosrc,
    'SearchPath', (SELECT option_value FROM pg_options_to_table(p.proconfig) WHERE option_name = 'search_path')))
FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE t.tgrelid IN (SELECT $1::oid UNION ALL SELECT relid FROM pg_partition_tree($1::oid))
  AND NOT t.tgisinternal AND t.tgenabled IN ('O', 'A') AND NOT p.prosecdef AND n.nspname <> 'blindspot'
  AND (t.tgtype & 16 <> 0 AND 'update' = ANY ($2::text[]) OR t.tgtype & 8 <> 0 AND 'delete' = ANY ($2::text[]))
