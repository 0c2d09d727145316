package mask_test

import (
	"flag"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/detector/internal/mask"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

const key = "sk_live_4f9a1c77e2"

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.checks", "2000")
	m.Run()
}

func function(clauses, body string) string {
	return "CREATE OR REPLACE FUNCTION public.f()\n RETURNS boolean\n LANGUAGE plpgsql\n" + clauses + "AS $function$" + body + "$function$"
}

func TestWhatStays(t *testing.T) {
	names := mask.Names{"billing_worker": true, "awaiting_review": true}
	for _, text := range []string{
		"(auth.role() = 'service_role'::text)",
		"(status = 'elevenchars')",
		"(city = 'ééééééééééé')",
		"(x = 'it''s eleven')",
		"current_setting('request.jwt.claim.role'::text, true)",
		"pg_catalog.set_config('app.current_tenant', 'a', true)",
		"((auth.jwt() -> 'app_metadata'::text) ->> 'organisation_id'::text)",
		"(claims #>> '{app_metadata,organisation_id}'::text[])",
		"(claims #> ARRAY['app_metadata'::text, 'organisation_id'::text])",
		"jsonb_extract_path_text(claims, VARIADIC ARRAY['app_metadata'::text, 'organisation_id'::text])",
		"jsonb_build_object('organisation_id', 1, 'another_long_key', 2)",
		"(claims['app_metadata'::text] ? 'organisation_id'::text)",
		`(claims @> '{"organisation_role": "service_role"}'::jsonb)`,
		"pg_has_role('billing_worker'::name, 'member'::text)",
		"(state = ANY ('{pending,awaiting_review,retry}'::public.state[]))",
		"(tableoid = ('public.invoice_jobs'::regclass)::oid)",
		`("a very long name, it's so" = 1)`,
		function(" SET search_path TO 'a_rather_long_schema', 'public'\n", "begin update t set a = 1; return a$b$ = $1; end"),
	} {
		if got := mask.SQL(text, names); got.Shown != text || len(got.Hidden) > 0 {
			t.Errorf("%s\nbecame\n%s", text, got.Shown)
		}
	}
}

func TestWhatIsMasked(t *testing.T) {
	for text, want := range map[string]string{
		"(k = 'twelve_chars'::text)":                       "(k = '[masked]'::text)",
		`k = E'a\'b` + key + `' and r = 'x'`:               "k = '[masked]' and r = 'x'",
		`k = 'a\' and r = '` + key + `'`:                   `k = 'a\' and r = '[masked]'`,
		"k = U&'" + key + "'":                              "k = '[masked]'",
		"k = 'sk_live_'\n'4f9a1c77e2'":                     "k = '[masked]'",
		"k = any ('{short," + key + "}')":                  `k = any ('{short,"[masked]"}')`,
		`'{"a, b and c, ` + key + `"}'::text[]`:            `'{"[masked]"}'::text[]`,
		"k = '{sk_live_,4f9a1c77e2}'::text":                "k = '[masked]'::text",
		"ARRAY['" + key + "'::text]":                       "ARRAY['[masked]'::text]",
		`h @> '{"authorization": "` + key + `"}'`:          `h @> '{"authorization": "[masked]"}'`,
		"h ->> 'authorization' = '" + key + "'":            "h ->> 'authorization' = '[masked]'",
		"jsonb_build_object('k', '" + key + "')":           "jsonb_build_object('k', '[masked]')",
		"set_config('app.api_token', '" + key + "', true)": "set_config('app.api_token', '[masked]', true)",
		"ARRAY[['a'], ['" + key + "']]":                    "ARRAY[['a'], ['[masked]']]",
		"k = 'sk_live […]":                                 "k = '[masked]'",

		function(" SET \"app.pin\" TO '42'\n SET work_mem TO '1MB'\n", "x"): function(" SET \"app.pin\" TO '[masked]'\n SET work_mem TO '[masked]'\n", "x"),
		function(" SET temp_tablespaces TO 'a', 'b'\n", "x"):                function(" SET temp_tablespaces TO '[masked]'\n", "x"),
		function("", "set local app.pin = -4.2; x"):                         function("", "set local app.pin = '[masked]'; x"),
		function("", "k = $q$it's "+key+"$q$ or $$a$$"):                     function("", "k = '[masked]' or $$a$$"),
		function("", "-- it's\nk = '"+key+"'"):                              function("", "-- it's\nk = '[masked]'"),
		function("", "/* /* ' */ was "+key+" */ r = 'service_role'"):        function("", "/* [masked] */ r = 'service_role'"),
		function("", `k = 'it\'s `+key+`'`):                                 function("", "[masked]"),
		"CREATE FUNCTION f() LANGUAGE plv8 AS $$ k == \"" + key + "\" $$":   "CREATE FUNCTION f() LANGUAGE plv8 AS $$[masked]$$",
	} {
		if got := mask.SQL(text, nil); got.Shown != want || len(got.Hidden) == 0 {
			t.Errorf("%s\n got %s\nwant %s", text, got.Shown, want)
		}
	}
}

func TestAKeyIsMaskedWhateverSurroundsIt(t *testing.T) {
	noise := rapid.SliceOfN(rapid.SampledFrom([]string{
		"'a'", "'it''s'", `E'\''`, `'\'`, `"it's"`, "-- it's\n", "/* ' /* $$ */ \" */", "$$'$$", "$a$ $$ $a$", "a$b", "$1", "f(a, b)", "d ->> 'k'", "update t set a = 1", ";",
	}), 0, 6)
	spellings := rapid.SampledFrom([]string{"'K'", `E'\\K'`, "$$K$$", "$k$'K$k$", "'{K}'::text[]", `'["K"]'`, "/* K */"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(noise.Draw(t, "before"), " or ") + " or k = " +
			strings.Replace(spellings.Draw(t, "spelling"), "K", key, 1) + " or " + strings.Join(noise.Draw(t, "after"), " or ") + " "
		if rapid.Bool().Draw(t, "in a function") {
			text = function("", text)
		}
		text = text[:len(text)-rapid.IntRange(0, 20).Draw(t, "cut")]
		if shown := mask.SQL(text, nil).Shown; strings.Contains(shown, key[:mask.MinLength]) {
			t.Fatal(shown)
		}
	})
}
