package probe

import (
	"testing"
	"time"
)

func TestMayRaise(t *testing.T) {
	for using, want := range map[string]bool{
		"(tenant = current_setting('app.tenant'::text, true))":             false,
		"((tenant)::text = ANY (ARRAY['a/b'::text, 'f(x)'::text]))":        false,
		"(((args ->> 'org'::text) IS NULL) OR (CURRENT_USER = 'w'::name))": false,
		"(tenant = current_setting('app.tenant'::text))":                   true,
		"(((args ->> 'org'::text))::integer = 1)":                          true,
		"((100 / n) > 1)":                   true,
		"public.can_see(tenant)":            true,
		"(n = ( SELECT m.n FROM public.m))": true,
		"(tenant ~ pattern)":                true,
		"((tags)::text[] = '{a}'::text[])":  true,
	} {
		if got := mayRaise(using); got != want {
			t.Errorf("%s: got %v", using, got)
		}
	}
}

func TestMayReadTables(t *testing.T) {
	for condition, want := range map[string]bool{
		"state in ('select', 'f(x)') and (run_at <= NOW()) -- select": false,
		"not exists (SELECT from locks)":                              true,
		`app."Ready" (id)`:                                            true,
	} {
		if got := mayReadTables(condition); got != want {
			t.Errorf("%s: got %v", condition, got)
		}
	}
}

func TestThePollCheckRestsInProportionToItsCost(t *testing.T) {
	now := time.Unix(0, 0)
	check := pollCheck{blocks: 64}
	check.advance(blockRange{0, 64}, 10*time.Millisecond, now)
	if check.next != 64 || check.blocks != 256 || check.covered || check.restUntil.Sub(now) != time.Second {
		t.Errorf("after the first range: %+v", check)
	}
	check.advance(blockRange{64, tableEnd}, 80*time.Millisecond, now)
	if check.next != 0 || check.blocks != 128 || !check.covered || check.restUntil.Sub(now) != 8*time.Second {
		t.Errorf("after the last range: %+v", check)
	}
	for range 20 {
		check.giveUp(now)
	}
	if check.blocks != 1 || check.restUntil.Sub(now) != time.Hour {
		t.Errorf("after many timeouts: %+v", check)
	}
}
