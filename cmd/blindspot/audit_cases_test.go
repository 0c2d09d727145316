package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// byDataAlone are the cases in which no rule changes, so that empty tables cannot show the fault.
var byDataAlone = []string{"lookup-table-loses-a-row", "policy-raises-on-a-finished-row"}

// harmlessByLuck are the cases whose change stops some jobs or writes that the config allows, though none in the case.
var harmlessByLuck = []string{
	"ok-column-level-grants-only",              // hides the jobs that are not `consented`
	"ok-update-helper-in-schema-without-usage", // hides the jobs of closed depots
	"ok-handler-sets-the-jobs-tenant",          // hides an invoice whose tenant is not its job's
	"ok-check-asks-for-the-new-status",         // rejects other statuses, and there is no `writes`
	"ok-check-reads-the-workers-own-name",      // rejects other names, and `writes` leaves the name open
}

const emptyTables = `do $$ begin execute (
	select 'truncate ' || string_agg(oid::regclass::text, ', ') || ' cascade' from pg_class
	where relkind in ('r', 'p') and relnamespace::regnamespace::text !~ '^pg_|^information_schema$'); end $$`

// saveAudit writes `audit --json` to a file, and returns its path.
func saveAudit(t *testing.T, args ...string) string {
	t.Helper()
	ran := blindspot(t, append([]string{"audit", "--json"}, args...)...)
	path := filepath.Join(t.TempDir(), "before.json")
	if err := os.WriteFile(path, []byte(ran.stdout), 0o600); err != nil || ran.status > exitFinding {
		t.Fatalf("%v: %+v", err, ran)
	}
	return path
}

// lossesSince runs `audit --against`, and returns the findings that make it fail.
func lossesSince(t *testing.T, file string, args ...string) []finding.Finding {
	t.Helper()
	ran := blindspot(t, append([]string{"audit", "--json", "--against", file}, args...)...)
	var losses []finding.Finding
	for line := range strings.Lines(ran.stdout) {
		var report struct{ Findings []finding.Finding }
		if err := json.Unmarshal([]byte(line), &report); err != nil {
			t.Fatal(err)
		}
		for _, f := range report.Findings {
			if f.Before != "" {
				losses = append(losses, f)
			}
		}
	}
	if ran.status != min(len(losses), exitFinding) {
		t.Fatalf("exit status %d with %d losses: %s", ran.status, len(losses), ran.stderr)
	}
	return losses
}

func TestAgainstCatchesEachCaseOnEmptyTables(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob("testdata/cases/*.yaml")
	counts := map[[2]bool]int{}
	bed := testbed.New(t, "select")
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".yaml")
		t.Run(name, func(t *testing.T) {
			c := readCase(t, file, bed)
			c.reset(t, byMembership)
			c.Exec(t, emptyTables)
			before := saveAudit(t, "--config", c.Path())
			c.Exec(t, c.Change)
			c.Exec(t, emptyTables)
			losses := lossesSince(t, before, "--config", c.Path())

			breaking, fails := !c.Expect.State.Healthy(), len(losses) > 0
			counts[[2]bool{breaking, fails}]++
			if want := breaking && !slices.Contains(byDataAlone, name) || slices.Contains(harmlessByLuck, name); fails != want {
				t.Fatalf("fails: %v, want %v: %+v", fails, want, losses)
			}
			for _, loss := range losses {
				if loss.After == "" || len(loss.Fixes) == 0 {
					t.Errorf("incomplete: %+v", loss)
				}
				for _, fix := range loss.Fixes {
					if widening.MatchString(fix.SQL) {
						t.Errorf("this gives end users more: %s", fix.SQL)
					}
				}
			}
			if fails {
				if fix := losses[0].Fixes[len(losses[0].Fixes)-1]; fix.SQL != "" {
					c.Exec(t, fix.SQL)
					if left := lossesSince(t, before, "--config", c.Path()); len(left) > 0 {
						t.Errorf("after %s\nit still fails: %s", fix.SQL, left[0].Summary)
					}
				}
			}
		})
	}
	t.Logf("breaking: %d caught, %d missed; harmless: %d blocked, %d passed",
		counts[[2]bool{true, true}], counts[[2]bool{true, false}], counts[[2]bool{false, true}], counts[[2]bool{false, false}])
}
