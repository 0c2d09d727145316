package config_test

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

const wholeJob = minimal + `    claim_function: '"App".take(text, numeric(4,2)[])'
    writes:
      - SET Status = 'a,b', "Seen, at" = coalesce(seen, now())
      - |
        tags = array[1, 2], -- both, in order
        note = default, same = a is distinct from b, locked_by = ?
    needs:
      - invoices, "Line items"
      - table: app.accounts
        where: accounts.id = (jobs.args->>'account')::int
        commands: update
        settings: {App.Tenant: {column: Tenant}, app.mode: batch}
`

func TestTheWholeJobIsRead(t *testing.T) {
	q := parse(t, wholeJob).Queues[0]
	equal(t, q.ClaimFunction, `"App".take(text, numeric(4,2)[])`)
	equal(t, q.Writes[0].Assignments, []config.Assignment{{Column: "status", Expr: "'a,b'"}, {Column: "Seen, at", Expr: "coalesce(seen, now())"}})
	equal(t, q.Writes[1].Assignments, []config.Assignment{
		{Column: "tags", Expr: "array[1, 2]"}, {Column: "note"}, {Column: "same", Expr: "a is distinct from b"},
		{Column: "locked_by", Expr: "locked_by", Unknown: true},
	})
	selects := []event.Command{event.Select}
	equal(t, q.Needs, []config.Need{
		{Key: q.Needs[0].Key, Table: "invoices", Commands: selects},
		{Key: q.Needs[1].Key, Table: `"Line items"`, Commands: selects},
		{
			Key: q.Needs[2].Key, Table: "app.accounts", Where: "accounts.id = (jobs.args->>'account')::int", Commands: []event.Command{event.Select, event.Update},
			Settings: []config.NeedSetting{{Name: "app.tenant", Column: "Tenant"}, {Name: "app.mode", Value: "batch"}},
		},
	})
}

func TestLaterErrorsNameTheItemsLine(t *testing.T) {
	q := parse(t, wholeJob).Queues[0]
	for _, c := range []struct {
		key, shown string
		line       int
	}{
		{"claim_function", "claim_function", 6},
		{q.Writes[1].Key, "writes", 9},
		{q.Needs[1].Key + ".table", "needs.table", 13},
		{q.Needs[2].Key + ".where", "needs.where", 15},
	} {
		equal(t, q.Errorf(c.key, "is bad").Error(), fmt.Sprintf("/etc/app/b.yaml:%d: queue jobs: %s: is bad", c.line, c.shown))
	}
}

func TestFlagsGiveTheWholeJob(t *testing.T) {
	cfg, err := config.FromFlags(config.Flags{
		Table: "jobs", Pending: "true", WorkerRole: "w", ClaimFunction: "take",
		Writes: []string{"a = 1, b = 2", "a = 3"}, Needs: []string{"invoices", `"a where b" WHERE x in (1, 2)`},
	})
	if err != nil {
		t.Fatal(err)
	}
	q := cfg.Queues[0]
	equal(t, []any{q.ClaimFunction, len(q.Writes), q.Needs[0].Table, q.Needs[1].Table, q.Needs[1].Where}, []any{"take", 2, "invoices", `"a where b"`, "x in (1, 2)"})
	equal(t, q.Errorf(q.Needs[1].Key+".where", "is bad").Error(), "--needs: queue jobs: needs.where: is bad")
}

func TestAPresetsWritesParseAndCanBeReplaced(t *testing.T) {
	for _, p := range config.Presets() {
		flags := config.Flags{Preset: p.Name, Table: cmp.Or(p.Table, p.TableExample), WorkerRole: "w", Writes: p.Writes}
		if _, err := config.FromFlags(flags); err != nil {
			t.Errorf("%s: %v", p.Name, err)
		}
	}
	for keys, want := range map[string]string{"": "[true true]", "writes: a = 1": "[false]", "writes: []": "[]", "claim: delete": "[]"} {
		var fromPreset []bool
		for _, w := range parse(t, "database: postgres://\nqueues: [{preset: river, worker: {role: w}, "+keys+"}]").Queues[0].Writes {
			fromPreset = append(fromPreset, w.Preset)
		}
		equal(t, fmt.Sprint(fromPreset), want)
	}
}
