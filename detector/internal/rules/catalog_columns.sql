-- The columns of the relations in $1. A type is given only as far as comparisons tell types apart.
SELECT json_object_agg(oid, (
    SELECT json_agg(json_strip_nulls(json_build_object('name', a.attname, 'number', a.attnum, 'generated', a.attgenerated <> '', 'type',
        CASE WHEN a.atttypid IN ('text'::regtype, 'varchar'::regtype) AND a.attcollation = 100 THEN 'text'
             WHEN a.atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'integer'
             ELSE (SELECT CASE WHEN typtype = 'e' THEN 'enum' WHEN typname = 'text' THEN 'collated text' ELSE typname END
                   FROM pg_type WHERE pg_type.oid = a.atttypid) END,
        'enum', enum.name, 'labels', enum.labels)) ORDER BY a.attnum)
    FROM pg_attribute a
    LEFT JOIN LATERAL (
        SELECT typname, (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid)
        FROM pg_type t WHERE t.oid = a.atttypid AND typtype = 'e' OFFSET 0) enum (name, labels) ON true
    WHERE a.attrelid = wanted.oid AND a.attnum > 0 AND NOT a.attisdropped))
FROM unnest($1::oid[]) wanted (oid)
