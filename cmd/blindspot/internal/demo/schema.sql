CREATE TABLE jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id text NOT NULL,
    task text NOT NULL,
    status text NOT NULL DEFAULT 'pending'
);
CREATE INDEX ON jobs (id) WHERE status = 'pending';

CREATE ROLE web LOGIN;
GRANT SELECT, INSERT, UPDATE ON jobs TO web;

CREATE ROLE worker LOGIN;
GRANT SELECT, UPDATE ON jobs TO worker;

-- As `blindspot init` would make it: it is no member of worker, and cannot read a job's task.
CREATE ROLE watcher LOGIN NOINHERIT BYPASSRLS;
GRANT SELECT (id, status, ctid, tableoid, xmin, xmax) ON jobs TO watcher;
