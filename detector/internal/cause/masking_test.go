package cause_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/observer"
	"github.com/blindspot-pg/blindspot/event"
)

// withKeys has a key in each place where the rules can hold one.
const withKeys = jobs + rlsOn + `
	create role billing_service;
	create type stage as enum ('awaiting_review');
	create function token() returns text language plpgsql stable set application_name = 'KEY_pin' as $$
		begin return $k$KEY_in_a_function's_body$k$; end $$;
	create view ready with (security_barrier = false) as select * from jobs where tenant <> 'KEY_in_a_view';
	grant select, update on ready to worker;
	grant create on schema q to worker; alter view ready owner to worker;
	create policy mine on jobs to worker using (true) with check (tenant <> 'KEY_in_a_check');
	create policy writes on jobs for update to worker with check (true);
	create policy fence on jobs as restrictive using (
		token() <> 'KEY_in_a_policy' and current_user <> 'billing_service' and 'awaiting_review'::stage is not null
		and current_setting('app.a_long_setting', true) is distinct from 'x');` +
	asSuperuser + "alter role worker set app.a_long_setting = 'KEY_default';"

const hideWithAKey = "alter policy fence on jobs using (token() = 'KEY_in_the_new_policy' and current_user <> 'billing_service')"

func noKey(t *testing.T, values ...any) {
	t.Helper()
	if text := asJSON(t, values); strings.Contains(text, "KEY_") {
		t.Errorf("a key is in %s", text)
	}
}

func TestKeysAreMaskedAndNamesStay(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(t, withKeys, viewQueue)
	facts := s.facts(t)
	for _, name := range []string{"'billing_service'", "'awaiting_review'", "'app.a_long_setting'"} {
		if !strings.Contains(asJSON(t, facts), name) {
			t.Errorf("%s is masked in %+v", name, facts)
		}
	}

	recent := s.change(t, hideWithAKey)
	why := s.explain(t, recent)
	audit, err := cause.Audit(t.Context(), s.prober(t), s.queue)
	must(t, err)
	noKey(t, facts, recent, why, audit, cause.RealSession(s.rules(t), nil, s.queue, observer.Finding{}), cause.Stall(s.rules(t), time.Minute, cause.Activity{}, recent...))
	if text := asJSON(t, why.Fixes); strings.Contains(text, `"sql"`) || !strings.Contains(text, "`blindspot check` on a terminal") {
		t.Errorf("fixes: %s", text)
	}

	p, result := s.fault(t)
	whole := cause.ExplainUnmasked(t.Context(), p, s.queue, result)
	if !strings.Contains(whole.Policies[0].Using, "KEY_in_the_new_policy") || !strings.Contains(whole.Fixes[0].SQL, "KEY_in_the_new_policy") {
		t.Errorf("on a terminal: %+v", whole)
	}
}

func TestAChangeToAMaskedValueIsAChange(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(t, withKeys, viewQueue)
	for _, c := range []struct {
		sql  string
		kind event.Kind
	}{
		{"alter function token set application_name = 'KEY_new'", event.KindFunction},
		{"create or replace view ready with (security_barrier = false) as select * from jobs where tenant <> 'KEY_in_a_view_2'", event.KindView},
		{asSuperuser + "alter role worker set app.a_long_setting = 'KEY_another'", event.KindRoleSetting},
		{hideWithAKey, event.KindPolicy},
		{strings.Replace(hideWithAKey, "new", "old", 1), event.KindPolicy},
	} {
		digest := cause.Digest(s.rules(t), s.queue)
		changes := s.change(t, c.sql)
		if len(changes) != 1 || changes[0].Kind != c.kind || strings.Contains(changes[0].Undo, "masked") {
			t.Errorf("%s: %+v", c.sql, changes)
		}
		if digest == cause.Digest(s.rules(t), s.queue) {
			t.Errorf("%s leaves the digest as it was", c.sql)
		}
		noKey(t, changes)
	}
	if changes := s.change(t, "drop role billing_service"); len(changes) > 0 {
		t.Errorf("a literal that ceases to be a name is no change: %+v", changes)
	}
}

// format1Rules are the rules of which format 1's code wrote testdata/format1.json.
var format1Rules = withKeys + "create policy long on jobs for delete to worker using (tenant <> 'KEY_" + strings.Repeat("x", 5000) + "');"

type checkpoint struct {
	Facts  *cause.Facts
	Recent []cause.Change
	Blame  struct {
		Rules string
		Cause *event.Cause
	}
}

func upgraded(t *testing.T) (c checkpoint) {
	stored, err := os.ReadFile("testdata/format1.json")
	must(t, err)
	must(t, json.Unmarshal(stored, &c))
	if !strings.Contains(asJSON(t, c.Blame.Cause), "KEY_") || !cause.Upgrade(c.Facts, c.Recent, c.Blame.Cause, nil) {
		t.Fatal("there was nothing to upgrade")
	}
	return c
}

func TestWhatFormat1StoredIsMaskedAndShowsNoFalseChange(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(t, format1Rules+strings.TrimSuffix(hideWithAKey, ")")+" and current_setting('app.a_long_setting', true) <> '')", usualQueue)
	c := upgraded(t)
	noKey(t, c)
	var again checkpoint
	must(t, json.Unmarshal([]byte(asJSON(t, c)), &again))
	if cause.Upgrade(again.Facts, again.Recent, again.Blame.Cause) {
		t.Error("it was upgraded twice")
	}
	r := s.rules(t)
	for _, facts := range []*cause.Facts{c.Facts, again.Facts} {
		if changes := cause.Compare(*facts, cause.FactsOf(r, s.queue), time.Now()); len(changes) > 0 {
			t.Errorf("false changes: %+v", changes)
		}
	}
	if digest := cause.Digest(r, s.queue); digest == c.Blame.Rules || cause.UpgradeDigest(c.Blame.Rules, r, s.queue) != digest {
		t.Errorf("the digest %s was %s", digest, c.Blame.Rules)
	}

	// What changed while blindspot was being upgraded is still reported.
	s.exec(t, asSuperuser+`alter role worker set app.a_long_setting = 'KEY_another';
		alter policy long on jobs using (tenant <> 'KEY_another_key'); alter function token set application_name = 'KEY_new'`)
	changes := cause.Compare(*c.Facts, cause.FactsOf(s.rules(t), s.queue), time.Now())
	if len(changes) != 3 {
		t.Errorf("changes: %+v", changes)
	}
	noKey(t, changes)
}
