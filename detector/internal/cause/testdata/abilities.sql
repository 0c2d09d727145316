-- How many rows each role really reaches with each command, on each table in the schema q,
-- under names such as "worker update jobs". Every statement is rolled back. The role
-- app acts for tenant a, and the worker for the tenant that is passed in.
CREATE FUNCTION pg_temp.abilities(workers_tenant text) RETURNS json LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE
    try record;
    reached bigint;
    abilities jsonb := '{}';
BEGIN
    FOR try IN
        SELECT r.rolname, c.relname, c.oid, command, format(statement, c.oid::regclass, a.attname) AS statement
        FROM pg_roles r, pg_class c, LATERAL (
            SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attgenerated = '' ORDER BY attnum DESC LIMIT 1) a,
        (VALUES ('select', 'SELECT %2$I FROM %1$s'),
                ('select-all', 'SELECT * FROM %s'),
                ('insert', 'INSERT INTO %s (%I) VALUES (NULL)'),
                ('update', 'UPDATE %s SET %I = %2$I'),
                ('delete', 'DELETE FROM %s')) commands (command, statement)
        WHERE r.rolname !~ '^pg_|^postgres$|^admin$' AND c.relnamespace = 'q'::regnamespace AND c.relkind IN ('r', 'p', 'v')
    LOOP
        reached := 0;
        BEGIN
            PERFORM set_config('app.tenant', CASE try.rolname WHEN 'worker' THEN workers_tenant ELSE 'a' END, true);
            PERFORM set_config('role', try.rolname, true);
            EXECUTE try.statement;
            GET DIAGNOSTICS reached = ROW_COUNT;
            RAISE 'roll back';
        EXCEPTION
            WHEN integrity_constraint_violation THEN reached := 1; -- the policies come before the constraints
            WHEN raise_exception OR insufficient_privilege THEN NULL;
        END;
        abilities := abilities || jsonb_build_object(concat_ws(' ', try.rolname, try.command, try.relname), reached);
    END LOOP;
    RETURN abilities;
END $$;
