BEGIN
IF to_regclass('blindspot.gate_{{.ID}}') IS NULL THEN
    -- The throttle: when the last notice was sent. Unlike a row, a sequence is
    -- shared between transactions at once, and writing it blocks nobody.
    CREATE SEQUENCE blindspot.gate_{{.ID}};
END IF;
-- SET search_path would double the cost of this function. Instead, every function,
-- operator and type is named with its schema.
CREATE OR REPLACE FUNCTION blindspot.inserted_{{.ID}}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET lock_timeout = '10ms' AS {{.Body}}
DECLARE
    now_ms pg_catalog.int8 := pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) OPERATOR(pg_catalog.*) 1000;
    keys pg_catalog.json;
    row_count pg_catalog.int8;
BEGIN
    -- Commits that notify run one at a time, so most inserts must stop here.
    IF pg_catalog.abs(now_ms OPERATOR(pg_catalog.-) pg_catalog.pg_sequence_last_value('blindspot.gate_{{.ID}}'))
        OPERATOR(pg_catalog.<) {{.ThrottleMillis}} THEN
        RETURN NULL;
    END IF;
    {{- if not .Partitioned}}
    -- The rows of this statement, plus any from the session's last few seconds.
    row_count := pg_catalog.pg_stat_get_xact_tuples_inserted(TG_RELID);
    IF row_count OPERATOR(pg_catalog.=) 0 AND pg_catalog.current_setting('track_counts') OPERATOR(pg_catalog.=) 'on' THEN
        RETURN NULL;
    END IF;
    {{- end}}
    PERFORM pg_catalog.setval('blindspot.gate_{{.ID}}', now_ms);
    {{- if and .Partitioned .Columns}}
    BEGIN
        IF TG_LEVEL OPERATOR(pg_catalog.=) 'ROW' THEN
            -- concat() runs no cast that another role could have defined.
            keys := pg_catalog.json_build_array(ARRAY[{{.NewKeyTexts}}]);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        NULL; -- A key column has been dropped or renamed. A notice without keys still starts a probe.
    END;
    {{- end}}
    {{- if eq (len .Columns) 1}}
    -- A transition table would list the new rows, but it spills to disk and can fail
    -- a large INSERT. So the keys are estimated from the sequence that they came from.
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN DECLARE
        last_key pg_catalog.int8;
        first_key pg_catalog.int8;
        -- A statement inserts at most about one row in a microsecond.
        elapsed_us pg_catalog.int8 := pg_catalog.date_part('epoch',
            pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.statement_timestamp()) OPERATOR(pg_catalog.*) 1000000;
    BEGIN
        {{- if .Partitioned}}
        -- Rows are counted in the partitions. With hundreds of them, blindspot.family() would take milliseconds.
        SELECT pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_inserted(inhrelid)) INTO row_count FROM pg_catalog.pg_inherits
        WHERE inhparent OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT partrelid FROM pg_catalog.pg_partitioned_table
            WHERE pg_catalog.pg_partition_root(partrelid) OPERATOR(pg_catalog.=) pg_catalog.pg_partition_root(TG_RELID)));
        {{- end}}
        last_key := pg_catalog.currval(pg_catalog.pg_get_serial_sequence(
            {{if .Partitioned}}{{literal .Table}}{{else}}pg_catalog.format('%I.%I', TG_TABLE_SCHEMA, TG_TABLE_NAME){{end}}, {{literal (index .Columns 0)}}));
        first_key := last_key OPERATOR(pg_catalog.-) (GREATEST(LEAST(row_count, elapsed_us), 1) OPERATOR(pg_catalog.-) 1);
        IF last_key IS NOT NULL THEN
            keys := pg_catalog.to_json(ARRAY(
                SELECT ARRAY[pg_catalog.concat(job_key)] FROM (
                    SELECT pg_catalog.generate_series(first_key, LEAST(last_key, first_key OPERATOR(pg_catalog.+) {{.MaxKeys}} OPERATOR(pg_catalog.-) 2))
                    UNION SELECT last_key) estimate (job_key)
                ORDER BY job_key));
        END IF;
    EXCEPTION WHEN OTHERS THEN
        NULL; -- The key did not come from a sequence. A notice without keys still starts a probe.
    END; END IF;
    {{- end}}
    PERFORM blindspot.send(pg_catalog.json_build_object('kind', 'insert', 'table', {{literal .Table}}, 'gate', now_ms,
        'columns', {{.ColumnNames}},
        'keys', CASE WHEN pg_catalog.octet_length(keys::pg_catalog.text) OPERATOR(pg_catalog.<) 4000 THEN keys END));
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL; -- No error here may fail the INSERT.
END {{.Body}};
END
