package outbox

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

var statuses = []event.Status{idle, working, blind, partial}

// drawStory goes on from last, as a detector would.
func drawStory(t *rapid.T, label string, last *event.Event, at time.Time) (events []event.Event) {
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

func TestDivergedStoriesMergeIntoOne(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		shared := drawStory(t, "shared", nil, time.Unix(0, 0))
		fork, base := shared[len(shared)-1].Time, lastState(shared)
		stream := slices.Concat(shared, drawStory(t, "theirs", base, fork))
		if rapid.Bool().Draw(t, "fresh copy") {
			base = nil
		}
		mine, cutoff := drawStory(t, "mine", base, fork), stream[len(stream)-1].Time
		kept := rebase(lastState(stream), cutoff, mine)
		merged := slices.Concat(stream, kept)
		if err := incoherence(merged); err != nil {
			t.Fatal(err)
		}
		if len(kept) > 0 && !kept[0].Time.After(cutoff) {
			t.Fatal("a stale event was kept")
		}
		if last := lastState(mine); last != nil && last.Time.After(cutoff) && lastState(merged).State.State != last.State.State {
			t.Fatalf("the newest state is lost: %s", story(merged))
		}
	})
}

func TestSheddingKeepsTheStoryAndTheBound(t *testing.T) {
	t.Parallel()
	cfg := watching(streamtest.Config(t), "jobs")
	j, err := Open(cfg, nil, slog.New(slog.DiscardHandler))
	must(t, err)
	defer func() { must(t, j.Close()) }()
	rapid.Check(t, func(t *rapid.T) {
		q, events := j.queues["jobs"], drawStory(t, "story", nil, time.Unix(0, 0))
		q.Waiting, j.bound = slices.Clone(events), rapid.IntRange(4, 20).Draw(t, "bound")
		j.shed()
		if err := incoherence(q.Waiting); err != nil {
			t.Fatal(err)
		}
		if len(q.Waiting) > j.bound || q.Waiting[0].ID != events[0].ID || q.last().State.State != lastState(events).State.State {
			t.Fatalf("%s became %s", story(events), story(q.Waiting))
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
				server.Stop, server.Start, server.Start, proxy.Cut, proxy.Mend, proxy.Mend,
				func() { proxy.CutAtReply(`"stream":"BLINDSPOT",`) },
				func() { p.kill(); p = startDoomed(t, cfg); w = p.lead("jobs") },
				func() { p.kill(); proxy.Mend(); server.Start(); p = startDoomed(t, cfg); w = p.lead("jobs") },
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
			proxy.Mend()
			server.Start()
			p = start(t, cfg)
			p.lead("jobs")
			for i, e := range p.wantStory("jobs", story(want)) {
				if e.ID != want[i].ID {
					t.Fatalf("event %d is %s, want %s", i, e.ID, want[i].ID)
				}
			}
		})
	}
}
