CREATE ROLE watcher LOGIN BYPASSRLS;
CREATE ROLE worker LOGIN;
CREATE ROLE app LOGIN;
CREATE FUNCTION nap(seconds float8) RETURNS boolean LANGUAGE plpgsql
AS $$ BEGIN PERFORM pg_sleep(seconds); RETURN true; END $$;
