-- Jobs -1 and -2 stay pending, so that every policy has rows to be tried on.
CREATE TABLE QUEUE (id bigserial PRIMARY KEY, status text NOT NULL DEFAULT 'pending', note text);
INSERT INTO QUEUE (id) VALUES (-1), (-2);
ALTER SEQUENCE QUEUE_id_seq RESTART 1000; -- so that no probe of new jobs comes upon those two
ALTER TABLE QUEUE ENABLE ROW LEVEL SECURITY;
CREATE POLICY jobs ON QUEUE TO worker USING (true);
CREATE POLICY everything ON QUEUE TO app USING (true);
GRANT SELECT ON QUEUE TO watcher;
GRANT SELECT, UPDATE ON QUEUE TO worker;
GRANT ALL ON QUEUE, QUEUE_id_seq TO app;
