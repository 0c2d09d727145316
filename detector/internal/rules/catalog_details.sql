-- What a comparison needs of the relations in $1, beyond relations.sql.
SELECT json_object_agg(c.oid, json_build_object(
    'Owner', c.relowner::int8,
    -- Once a table exists, only a new name, schema or owner rewrites the row of its type. So it was
    -- renamed if the command that wrote that row neither created it nor recorded its owner.
    'Renamed', (
        SELECT NOT EXISTS (SELECT FROM pg_depend d
                           WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'i' AND d.xmin = t.xmin AND d.cmin = t.cmin OFFSET 0)
           AND NOT EXISTS (SELECT FROM pg_shdepend d
                           WHERE d.dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                             AND d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'o' AND d.xmin = t.xmin AND d.cmin = t.cmin OFFSET 0)
        FROM pg_type t WHERE t.oid = c.reltype),
    'Query', CASE WHEN c.relkind = 'm' THEN pg_get_viewdef(c.oid) END))
FROM pg_class c WHERE c.oid = ANY ($1::oid[])
