-- A namesake in schema shadow for each built-in that the trigger's text names.
-- Using one moves shadow.used, which no rollback undoes.
CREATE SCHEMA shadow;
CREATE SEQUENCE shadow.used;
GRANT USAGE ON SCHEMA shadow TO PUBLIC;
GRANT USAGE ON SEQUENCE shadow.used TO PUBLIC;

DO $$
DECLARE
    body text := quote_literal('BEGIN PERFORM pg_catalog.nextval(''shadow.used''); RETURN NULL; END');
    words text[] := ARRAY(SELECT DISTINCT lower(m[1]) FROM pg_proc, regexp_matches(prosrc, '\w+|[-+*/<>=|]+', 'g') m
                          WHERE pronamespace = 'blindspot'::regnamespace AND prorettype = 'trigger'::regtype);
    item record;
BEGIN
    FOR item IN
        -- PL/pgSQL cannot take "any", and anycompatible is nearly as wide.
        SELECT DISTINCT proname, replace(pg_get_function_identity_arguments(oid), 'VARIADIC "any"', 'VARIADIC anycompatiblearray') AS arguments
        FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND proname = ANY (words)
        UNION ALL VALUES ('id', 'record'), ('concat', 'bigint'), ('concat', 'text'),
            ('json_build_object', 'text, text, text, text, text, bigint, text, text[], text, json')
    LOOP
        EXECUTE format('CREATE FUNCTION shadow.%I(%s) RETURNS int LANGUAGE plpgsql AS %s', item.proname, item.arguments, body);
    END LOOP;

    FOR item IN SELECT oid, oprname, oprleft::regtype, oprright::regtype, oprresult::regtype FROM pg_operator
                WHERE oprname = ANY (words) AND ARRAY[oprleft, oprright]::regtype[] <@ '{int4, int8, float8, numeric, text}'
    LOOP
        EXECUTE format('CREATE FUNCTION shadow.operator_%s(%s, %s) RETURNS %s LANGUAGE plpgsql AS %s',
            item.oid, item.oprleft, item.oprright, item.oprresult, body);
        EXECUTE format('CREATE OPERATOR shadow.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = shadow.operator_%s)',
            item.oprname, item.oprleft, item.oprright, item.oid);
    END LOOP;

    FOR item IN SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype = 'b' AND typname = ANY (words) LOOP
        EXECUTE format('CREATE DOMAIN shadow.%I AS pg_catalog.%1$I CHECK (nextval(''shadow.used'') > 0)', item.typname);
    END LOOP;
END $$;
