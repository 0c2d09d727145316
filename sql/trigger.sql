IF to_regclass('blindspot.gate_{{.ID}}') IS NULL THEN
    -- When a notice last went out. A sequence is shared memory outside any transaction.
    CREATE SEQUENCE blindspot.gate_{{.ID}};
END IF;
CREATE OR REPLACE FUNCTION blindspot.inserted_{{.ID}}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {{.Body}}
#variable_conflict use_column
DECLARE
    now_ms bigint := date_part('epoch', clock_timestamp()) * 1000;
    keys json;
BEGIN
    -- Commits that notify run one at a time, so most inserts stop here.
    IF abs(now_ms - pg_sequence_last_value('blindspot.gate_{{.ID}}')) < {{.GateMillis}} THEN
        RETURN NULL;
    END IF;
    {{- if not .Partitioned}}
    IF NOT EXISTS (SELECT FROM inserted) THEN
        RETURN NULL;
    END IF;
    {{- end}}
    PERFORM setval('blindspot.gate_{{.ID}}', now_ms);
    {{- if .Columns}}
    BEGIN
        -- concat() runs no cast that another role could have defined.
        {{- if .Partitioned}}
        keys := json_build_array(ARRAY[{{.KeyTexts "NEW"}}]);
        {{- else}}
        keys := (SELECT json_agg(ARRAY[{{.KeyTexts "job"}}]) FROM (SELECT * FROM inserted LIMIT {{.MaxKeys}}) job);
        {{- end}}
    EXCEPTION WHEN OTHERS THEN
        NULL; -- a key column has gone; a notice without keys still starts a look
    END;
    {{- end}}
    PERFORM blindspot.send(json_build_object('kind', 'insert', 'table', {{literal .Table}}, 'gate', now_ms,
        'columns', {{.ColumnNames}}, 'keys', CASE WHEN octet_length(keys::text) < 4000 THEN keys END));
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL; -- nothing here is worth failing an INSERT for
END {{.Body}};
