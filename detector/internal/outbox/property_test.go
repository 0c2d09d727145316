package outbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

var statuses = []event.Status{idle, working, blind, partial}

// drawHistory goes on from last, as a detector would.
func drawHistory(t *rapid.T, label string, last *event.Event, at time.Time) (events []event.Event) {
	before := stateOf(last)
	for _, status := range rapid.SliceOfN(rapid.SampledFrom(statuses), 1, 40).Draw(t, label) {
		at = at.Add(time.Duration(rapid.IntRange(1, 9).Draw(t, "seconds")) * time.Second)
		if rapid.IntRange(0, 4).Draw(t, "change") == 4 {
			events = append(events, event.NewChange("", at, event.Change{Queue: "jobs"}))
		}
		if status != before.State || before.Open() {
			before = following(before, "jobs", status, at)
			events = append(events, event.NewState("", at, before))
		}
	}
	return events
}

func TestSheddingKeepsTheHistoryCoherent(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		events := drawHistory(t, "history", nil, time.Unix(0, 0))
		stored := events[:rapid.IntRange(0, len(events)-1).Draw(t, "stored")]
		s := &queueState{Stored: lastState(stored), Waiting: slices.Clone(events[len(stored):])}
		target := rapid.IntRange(8, 20).Draw(t, "target")
		shed(map[string]*queueState{"jobs": s}, target)

		after := slices.Concat(stored, s.Waiting)
		if err := errors.Join(incoherence(after), incoherence(events)); err != nil {
			t.Fatal(err)
		}
		if len(s.Waiting) > target || s.Waiting[0].ID != events[len(stored)].ID || idOf(s.last()) != idOf(lastState(events)) {
			t.Fatalf("%s became %s", summary(events), summary(after))
		}
		for _, e := range events {
			accounts := func(kept event.Event) bool {
				return kept.ID == e.ID || kept.State != nil && !e.Time.Before(startOf(kept)) && !e.Time.After(kept.Time)
			}
			if e.State != nil && e.State.Phase == event.Opened && !slices.ContainsFunc(after, accounts) {
				t.Fatalf("incident %d is neither kept nor in a gap: %s became %s", e.State.Seq, summary(events), summary(after))
			}
		}
	})
}

func TestRandomFaultsLoseAndDoubleNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			server := streamtest.NewServer(t)
			proxy := streamtest.NewProxy(t, server)
			cfg := through(proxy, watching(server.Config(t), "jobs"))
			p := startDoomed(t, cfg)
			w := p.lead("jobs")
			var want []event.Event
			faults := []func(){
				server.Stop, server.Start, server.Start, proxy.Cut, proxy.Restore, proxy.Restore,
				func() { proxy.CutAtReply(`"stream":"BLINDSPOT",`) },
				func() { p.kill(); p = startDoomed(t, cfg); w = p.lead("jobs") },
				func() { p.kill(); proxy.Restore(); server.Start(); p = startDoomed(t, cfg); w = p.lead("jobs") },
			}
			for range 40 {
				batch := []event.Event{w.change("policy"), w.next(statuses[random.IntN(len(statuses))])}[random.IntN(2):]
				must(t, w.Append(nil, batch...))
				want = append(want, batch...)
				time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond) // where in the publish the fault falls
				faults[random.IntN(len(faults))]()
			}
			proxy.CutAtReply("no such reply")
			p.kill()
			proxy.Restore()
			server.Start()
			p = start(t, cfg)
			p.lead("jobs")
			for i, e := range p.wantStored("jobs", summary(want)) {
				if e.ID != want[i].ID {
					t.Fatalf("event %d is %s, want %s", i, e.ID, want[i].ID)
				}
			}
		})
	}
}
