package probe_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

const helperFunctions = `
	alter role worker set app.set = 'a';
	alter table jobs add org uuid, add n int;
	create table members (login text, tenant text); grant select on members to worker;
	create schema auth; grant usage on schema auth to public;
	create function auth.uid() returns uuid language sql stable as $$ select coalesce(nullif(current_setting('request.jwt.claim.sub', true), ''),
		(nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub'))::uuid $$;
	create function in_sql() returns text language sql as $$ select current_setting('app.unset', true) -- from the request
		$$;
	create function in_plpgsql() returns text language plpgsql as $$ declare t text; begin
		t := nullif(current_setting('app.unset', true), ''); if t is null then return null; end if; return lower(t); end $$;
	create function nested() returns text language plpgsql stable security definer set search_path = public as $$ begin return in_sql(); end $$;
	create function standard() returns text return current_setting('app.unset', true);
	create function by_name(text) returns text language sql as 'select current_setting($1, true)';
	create function required() returns text language plpgsql as $$ begin return current_setting('app.unset'); end $$;
	create function mine(t text) returns bool language sql as 'select t = in_plpgsql()';
	create function mine_too(character varying) returns bool language plpgsql as $$ begin return coalesce(mine($1), false); end $$;
	create function is_member(t text) returns bool language sql security definer as $$
		select exists (select 1 from members m where m.tenant = t and m.login = current_setting('app.unset', true)) $$;
	create function my_org() returns text language plpgsql as $$ begin return (select tenant from members where (select in_sql()) = login limit 1); end $$;
	create function my_orgs() returns setof text language sql as 'select tenant from members where login = auth.uid()::text';

	create function or_public(t text) returns bool language sql as 'select exists (select from members where login = in_sql() and true or tenant = t)';
	create function no_member() returns bool language sql as 'select exists (select from members where login = in_sql()) is false';
	create function counted() returns bigint language sql as 'select count(*) from members where login = in_sql()';
	create function set_org() returns text language sql as $$ select tenant from members where login = current_setting('app.set') $$;
	create function named_org(l text) returns text language sql as 'select tenant from members where login = coalesce(in_sql(), l) and login = lower(tenant)';
	create function with_own() returns text language sql set app.unset = 'a' as 'select tenant from members where login = in_sql()';
	create function and_shared() returns setof text language sql as $$ select tenant from members where login = in_sql() union select 'a' $$;
	create function is_set() returns text language plpgsql as $$ begin return current_setting('app.set', true); end $$;
	create function with_default() returns text language plpgsql as $$ begin return coalesce(in_sql(), 'a'); end $$;
	create function own_setting(t text) returns bool language sql set app.unset = 'a' as $$ select t = current_setting('app.unset', true) $$;
	create function looked_up() returns text language sql stable as 'select tenant from members limit 1';
	create function dynamic() returns text language plpgsql as $$ declare t text; begin execute 'select tenant fr' || 'om members' into t; return t; end $$;
	create function by_clock() returns text language sql as $$ select case when now() > '2999-01-01' then 'a' end $$;
	create function as_owner(t text) returns bool language sql security definer as $$ select t = 'a' and by_name('app.' || current_user) is null $$;
	create function always(t text) returns bool language sql strict as 'select true';
	create function several() returns setof text language sql as $$ values (null), ('a') $$;`

func TestAlwaysFalse(t *testing.T) {
	t.Parallel()
	policies := map[string]bool{
		"tenant = current_setting('app.unset', true)":                      true,
		"tenant = (select current_setting('app.unset', true))":             true,
		"n = (select nullif(current_setting('app.unset', true), '')::int)": true,
		"org = (select auth.uid())":                                        true,
		"tenant = in_sql()":                                                true,
		"tenant = in_plpgsql()":                                            true,
		"n = (select (select nested())::int)":                              true,
		"tenant in (select standard())":                                    true,
		"tenant = by_name('app.unset')":                                    true,
		"tenant = (select required())":                                     true,
		"is_member(tenant)":                                                true,
		"(select is_member(tenant))":                                       true,
		"tenant = my_org()":                                                true,
		"tenant = (select my_org())":                                       true,
		"tenant in (select my_orgs())":                                     true,
		"not is_member(tenant)":                                            false,
		"my_org() is null":                                                 false,
		"tenant not in (select my_orgs())":                                 false,
		"exists (select my_org())":                                         false,
		"or_public(tenant)":                                                false,
		"no_member()":                                                      false,
		"counted() = 0":                                                    false,
		"tenant = set_org()":                                               false,
		"tenant = named_org(tenant)":                                       false,
		"tenant = with_own()":                                              false,
		"tenant in (select and_shared())":                                  false,
		"mine(tenant)":                                                     true,
		"(select mine_too(tenant))":                                        true,
		"is_set() = 'b' and n > 0":                                         true,
		"tenant in (select tenant from members where login = (select in_sql()))": true,
		"tenant = any (string_to_array((select in_sql()), ','))":                 true,
		"tenant = any (string_to_array(is_set(), ','))":                          false,
		"not tenant = any (string_to_array(coalesce(in_sql(), ''), ','))":        false,
		"tenant = is_set()":                              false,
		"tenant = (select with_default())":               false,
		"tenant = in_sql() or n > 0":                     false,
		"tenant = required() or n > 0":                   false,
		"tenant is not distinct from in_sql()":           false,
		"not mine_too(tenant)":                           false,
		"own_setting(tenant)":                            false,
		"tenant = looked_up()":                           false,
		"tenant = (select tenant from members limit 1)":  false,
		"tenant = dynamic()":                             false,
		"tenant = by_clock()":                            false,
		"as_owner(tenant)":                               false,
		"always(tenant) is null":                         false,
		"tenant in (select several())":                   false,
		"exists (select in_sql())":                       false,
		"tenant = 'in_sql() -- (select null)'":           false,
		"tenant <> all (select in_sql() where false)":    false,
		"current_setting('application_name') = 'mailer'": false,
		"set_config('app.other', 'a', true) = 'a' and tenant = current_setting('app.other', true)": false,
	}
	texts := slices.Sorted(maps.Keys(policies))
	setup := testbed.Jobs + rowSecurity + helperFunctions
	for i, using := range texts {
		setup += fmt.Sprintf("create policy p%02d on jobs using (%s);", i, using)
	}
	p := newProber(t, testbed.New(t, setup), testbed.Queue)
	rules, err := p.Rules(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for i, using := range texts {
		if proven := p.AlwaysFalse(t.Context(), rules.Base().Policies[i]); proven != policies[using] {
			t.Errorf("%s: got %v", using, proven)
		}
	}
}
