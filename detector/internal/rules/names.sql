-- The pieces of text in the given relations' policies and definitions, and in the given
-- functions, that name a role, relation, enum label or setting. The server splits the
-- text itself, because a secret that was sent as a parameter could reach its log.
-- $1 relations, $2 functions, $3 the least length that matters.
WITH source (text) AS (
    SELECT concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) FROM pg_policy WHERE polrelid = ANY ($1::oid[])
    UNION ALL SELECT pg_get_viewdef(oid) FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind = 'v'
    UNION ALL SELECT pg_get_functiondef(oid) FROM unnest($2::oid[]) oid
),
pieces (piece) AS (
    SELECT DISTINCT piece
    -- The second pattern finds the elements of array and JSON literals.
    FROM source, unnest(ARRAY['''', '[''"{},$]']) separator, regexp_split_to_table(text, separator) piece
    WHERE length(piece) BETWEEN $3::int AND 131
)
SELECT json_object_agg(piece, true)
FROM pieces, LATERAL (SELECT regexp_match(piece, '^(?:"?([^."]+)"?[.])?"?([^."]+)"?$')) relation (part)
WHERE piece IN (SELECT enumlabel::text FROM pg_enum)
   OR piece IN (SELECT name FROM pg_settings)
   OR EXISTS (SELECT FROM pg_roles WHERE rolname = piece::name AND rolname::text = piece OFFSET 0)
   OR EXISTS (SELECT FROM pg_class c
              WHERE c.relname = part[2]::name AND c.relname::text = part[2]
                AND (part[1] IS NULL OR part[1] = (SELECT nspname::text FROM pg_namespace WHERE oid = c.relnamespace))
              OFFSET 0)
