-- The foreign keys between the job table and another, each as a condition on a row of both.
-- $1 and $2 the two tables, $3 and $4 what the condition calls them.
SELECT json_agg(json_build_object('Join', pairs.condition, 'Required', c.conrelid = $1::oid AND c.convalidated AND pairs.not_null) ORDER BY c.conname)
FROM pg_constraint c, LATERAL (
    SELECT string_agg(CASE WHEN c.conrelid = $1::oid
                           THEN format('%s.%I = %s.%I', $4::text, referenced.attname, $3::text, referring.attname)
                           ELSE format('%s.%I = %s.%I', $4::text, referring.attname, $3::text, referenced.attname) END, ' AND ' ORDER BY place),
           bool_and(referring.attnotnull)
    FROM unnest(c.conkey, c.confkey) WITH ORDINALITY pair (referring_number, referenced_number, place)
    JOIN pg_attribute referring ON referring.attrelid = c.conrelid AND referring.attnum = referring_number
    JOIN pg_attribute referenced ON referenced.attrelid = c.confrelid AND referenced.attnum = referenced_number
) pairs (condition, not_null)
WHERE c.contype = 'f' AND (c.conrelid = $1::oid AND c.confrelid = $2::oid OR c.conrelid = $2::oid AND c.confrelid = $1::oid)
