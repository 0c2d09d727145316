-- A job table. Under the policy, the worker obtains only the jobs of tenant a.
DROP TABLE IF EXISTS {{.Name}};
CREATE TABLE {{.Name}} (
    id bigserial,
    tenant text NOT NULL DEFAULT 'a',
    status text NOT NULL DEFAULT 'pending',
    payload jsonb NOT NULL DEFAULT '{"kind": "mail"}'
){{if .Partitions}} PARTITION BY HASH (id){{end}};
{{range .Partitions}}
CREATE TABLE {{$.Name}}_{{.}} PARTITION OF {{$.Name}} FOR VALUES WITH (MODULUS {{$.Partitions}}, REMAINDER {{.}});
{{end}}
INSERT INTO {{.Name}} (status) SELECT 'done' FROM generate_series(1, {{.Finished}});
INSERT INTO {{.Name}} (status) SELECT 'pending' FROM generate_series(1, {{.Pending}});
ALTER TABLE {{.Name}} ADD PRIMARY KEY (id);
{{if not .NoIndex}}
CREATE INDEX ON {{.Name}} (id) WHERE status = 'pending';
{{end}}
GRANT SELECT (id, status, ctid, tableoid, xmin, xmax) ON {{.Name}} TO watcher;
GRANT SELECT, UPDATE, DELETE ON {{.Name}} TO worker;
