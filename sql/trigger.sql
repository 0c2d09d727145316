IF to_regclass('blindspot.gate_{{.ID}}') IS NULL THEN
    -- When a notice last went out. A sequence is shared memory outside any transaction.
    CREATE SEQUENCE blindspot.gate_{{.ID}};
END IF;
-- SET search_path would be most of what an insert pays for. Instead every
-- function, operator and type is named with its schema, and no column with its
-- table: once that column had gone, "job.id" would call a function id(job).
CREATE OR REPLACE FUNCTION blindspot.inserted_{{.ID}}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER AS {{.Body}}
#variable_conflict use_column
DECLARE
    blindspot_now pg_catalog.int8 := pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) OPERATOR(pg_catalog.*) 1000;
    blindspot_keys pg_catalog.json;
BEGIN
    -- Commits that notify run one at a time, so most inserts stop here.
    IF pg_catalog.abs(blindspot_now OPERATOR(pg_catalog.-) pg_catalog.pg_sequence_last_value('blindspot.gate_{{.ID}}'))
        OPERATOR(pg_catalog.<) {{.GateMillis}} THEN
        RETURN NULL;
    END IF;
    {{- if not .Partitioned}}
    IF NOT EXISTS (SELECT FROM inserted) THEN
        RETURN NULL;
    END IF;
    {{- end}}
    PERFORM pg_catalog.setval('blindspot.gate_{{.ID}}', blindspot_now);
    {{- if .Columns}}
    BEGIN
        -- concat() runs no cast that another role could have defined.
        {{- if .Partitioned}}
        blindspot_keys := pg_catalog.json_build_array(ARRAY[{{.KeyTexts "NEW."}}]);
        {{- else}}
        blindspot_keys := pg_catalog.to_json(ARRAY(SELECT ARRAY[{{.KeyTexts ""}}] FROM inserted blindspot_job LIMIT {{.MaxKeys}}));
        {{- end}}
    EXCEPTION WHEN OTHERS THEN
        NULL; -- a key column has gone; a notice without keys still starts a look
    END;
    {{- end}}
    PERFORM blindspot.send(pg_catalog.json_build_object('kind', 'insert', 'table', {{literal .Table}}, 'gate', blindspot_now,
        'columns', {{.ColumnNames}},
        'keys', CASE WHEN pg_catalog.octet_length(blindspot_keys::pg_catalog.text) OPERATOR(pg_catalog.<) 4000 THEN blindspot_keys END));
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL; -- nothing here is worth failing an INSERT for
END {{.Body}};
