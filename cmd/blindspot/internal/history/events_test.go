package history_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/postmortem"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

func readIncident(t testing.TB, source history.Source, id string) *history.IncidentEvents {
	t.Helper()
	found, err := history.ReadIncident(streamtest.Patient(t), source, id)
	must(t, err)
	return found
}

func drill(at time.Time) []event.Event {
	s := eventtest.NewScript("drill")
	s.Now = at
	for _, state := range []*event.State{s.State(event.Blind, 1, 1), s.After(time.Minute).State(event.Idle, 0, 0)} {
		state.Drill, state.Seq = true, 0
	}
	return s.Events
}

func TestAnIncidentBringsTheChangesThatLedToIt(t *testing.T) {
	t.Parallel()
	s := eventtest.NewScript("jobs")
	first := s.Incident()
	s.After(time.Hour).Change("Long before.", "a", "b", event.Passed)
	s.After(time.Hour).Change("Named by the cause.", "b", "c", event.Unproven)
	s.After(time.Minute).State(event.Idle, 0, 0)
	s.After(time.Minute).Change("Since the last state.", "c", "d", event.Passed)
	second := s.After(time.Minute).State(event.Blind, 1, 1).Incident
	s.After(time.Minute).State(event.Idle, 0, 0)
	s.After(time.Minute).Change("Afterwards.", "d", "e", event.Passed)
	e := s.Events
	bothSources(t, slices.Concat(e, drill(s.Now)), func(t *testing.T, source history.Source) {
		t.Helper()
		wantEvents(t, played(t, source, history.Replay{Incident: first}), e[:5]...)
		wantEvents(t, played(t, source, history.Replay{Incident: second}), e[6], e[8], e[9], e[10])
		wantEvents(t, played(t, source, history.Replay{Incident: second, Filter: history.Filter{Since: e[9].Time}}), e[9], e[10])
		if latest := readIncident(t, source, "").ID; latest != second {
			t.Errorf("the latest is %s, want %s rather than the drill", latest, second)
		}
		if _, err := history.ReadIncident(streamtest.Patient(t), source, second[:12]); !errors.Is(err, history.ErrNoIncident) {
			t.Errorf("part of an ID gave %v", err)
		}
	})
}

func TestADrillIsTheLatestWhereThereIsNoOther(t *testing.T) {
	t.Parallel()
	bothSources(t, drill(time.Now()), func(t *testing.T, source history.Source) {
		t.Helper()
		if found := readIncident(t, source, ""); !found.Drill || len(found.Records) != 2 {
			t.Errorf("got %+v", found)
		}
	})
}

func TestSearchReachesAnIncidentFarFromItsGuess(t *testing.T) {
	t.Parallel()
	s := eventtest.NewScript("jobs")
	s.Incident()
	for _, e := range s.Events {
		if e.State != nil {
			e.State.Incident = "20990101-000000-odd"
		}
	}
	for range 2000 {
		s.After(time.Minute).State(event.Idle, 0, 0)
		s.After(time.Minute).State(event.Working, 1, 0)
	}
	conn := newConn(t)
	publish(t, conn, s.Events...)
	store := openStore(t, conn)
	wantEvents(t, played(t, store, history.Replay{Incident: readIncident(t, store, "").ID}), s.Events[:5]...)
}

func TestABookmarkBucketOfAnEarlierReleaseIsIgnored(t *testing.T) {
	t.Parallel()
	conn := newConn(t)
	s := eventtest.NewScript("jobs")
	s.Incident()
	latest := s.Incident()
	publish(t, conn, s.Events...)
	bucket, err := conn.JS.CreateKeyValue(streamtest.Patient(t), jetstream.KeyValueConfig{Bucket: "BLINDSPOT_bookmark"})
	must(t, err)
	_, err = bucket.PutString(streamtest.Patient(t), "latest-incident-v1", `{"through":10,"position":2}`)
	must(t, err)
	if got := readIncident(t, openStore(t, conn), "").ID; got != latest {
		t.Errorf("got %s, want %s", got, latest)
	}
}

func TestAStallBringsTheChangesBeforeItsWait(t *testing.T) {
	t.Parallel()
	s := eventtest.NewScript("jobs")
	s.Change("Before the queue was last seen healthy.", "a", "b", event.Passed)
	s.After(time.Hour).State(event.Idle, 0, 0)
	s.After(time.Hour).Change("While the queue was empty.", "b", "c", event.Passed)
	s.After(5*time.Hour).State(event.Working, 1, 0)
	s.After(time.Hour).Change("During the wait.", "c", "d", event.Passed)
	stall := s.After(2*time.Hour).State(event.Stalled, 9, 0)
	stall.Cause.StalledAfterSeconds = (3 * time.Hour).Seconds()
	s.After(time.Minute).State(event.Idle, 0, 0)
	e := s.Events
	bothSources(t, e, func(t *testing.T, source history.Source) {
		t.Helper()
		wantEvents(t, played(t, source, history.Replay{Incident: stall.Incident}), e[2], e[4], e[5], e[6])
	})
}

func TestStalledAfterOfFormat1IsReadFromTheSummary(t *testing.T) {
	t.Parallel()
	for _, want := range []time.Duration{250 * time.Millisecond, 3 * time.Second, 90 * time.Second, 10 * time.Minute, 150 * time.Minute, 36 * time.Hour} {
		s := eventtest.NewScript("jobs")
		summary := `worker can obtain the pending jobs in "taken for 1 s", but none has been taken for ` + humanize.Duration(want) + "."
		s.State(event.Stalled, 1, 0).Cause = &event.Cause{Summary: summary}
		s.Events[0].Masked = false
		if got := readIncident(t, openText(t, eventtest.Lines(t, s.Events...), nil), "").Records[0].State.StalledAfter(); got != want {
			t.Errorf("%q gave %v", summary, got)
		}
	}
}

func TestOnlyEventsOfFormat1AreMaskedAsTheyAreRead(t *testing.T) {
	t.Parallel()
	const literal = "sk_live_0123456789" // in a later event, such a literal is the name of a role or an enum label
	for _, format1 := range []bool{true, false} {
		s := eventtest.NewScript("jobs")
		using := "(key = '" + literal + "'::text)"
		s.Change("Policy keyed was narrowed.", "USING (true)", "USING "+using, event.Failed)
		cause := s.State(event.Blind, 1, 1).Cause
		cause.Policies[0].Using, cause.Fixes[0].SQL = using, "ALTER POLICY keyed ON jobs USING "+using
		if format1 {
			cause.Summary = "Policy keyed raises an error for worker: invalid input " + literal
			s.Events[0].Masked, s.Events[1].Masked = false, false
		}
		bothSources(t, s.Events, func(t *testing.T, source history.Source) {
			t.Helper()
			var timeline, lines, report strings.Builder
			must(t, source.Read(t.Context(), history.Filter{}, history.NewTimeline(&timeline, false).Write))
			must(t, source.Read(t.Context(), history.Filter{}, history.JSONLines(&lines)))
			must(t, postmortem.WriteMarkdown(&report, readIncident(t, source, "")))
			for _, text := range []string{timeline.String(), lines.String(), report.String()} {
				if strings.Contains(text, "0123456789") == format1 || strings.Contains(text, "key = '[masked]'") != format1 {
					t.Errorf("with format 1 %v:\n%s", format1, text)
				}
			}
		})
	}
}

func TestJobsThatWereNotCountedAreNotShownAsNone(t *testing.T) {
	t.Parallel()
	s := eventtest.NewScript("jobs")
	s.Uncounted()
	s.After(time.Minute).State(event.Blind, 0, 0)
	file := openText(t, eventtest.Lines(t, s.Events...), nil)
	var got strings.Builder
	must(t, file.Read(t.Context(), history.Filter{}, history.NewTimeline(&got, false).Write))
	incidents, err := history.Incidents(t.Context(), file, history.Filter{})
	must(t, err)
	must(t, history.WriteIncidents(&got, incidents, false))
	for _, want := range []string{"blind    the number of hidden jobs is not known; incident", "blind    no job pending\n", "open    ?  "} {
		if !strings.Contains(got.String(), want) {
			t.Errorf("want %q in:\n%s", want, &got)
		}
	}
}

func TestAnIncidentWhoseOpeningHasExpired(t *testing.T) {
	t.Parallel()
	s := eventtest.NewScript("jobs")
	id := s.Incident()
	conn := newConn(t)
	publish(t, conn, s.Events...)
	stored, err := conn.Stream(streamtest.Patient(t))
	must(t, err)
	must(t, stored.Purge(streamtest.Patient(t), jetstream.WithPurgeSequence(3)))
	store := openStore(t, conn)
	wantEvents(t, played(t, store, history.Replay{Incident: id}), s.Events[2:]...)
	if found := readIncident(t, store, ""); !found.OpenedAt.Equal(s.Events[1].State.OpenedAt) || found.State != event.Blind {
		t.Errorf("got %+v", found.Incident)
	}
}

// The stream's searches must give what reading a whole file gives.
func TestStreamAndFileGiveTheSameIncidents(outer *testing.T) {
	outer.Parallel()
	conn := newConn(outer)
	stored, err := conn.Stream(streamtest.Patient(outer))
	must(outer, err)
	states := []event.Status{event.Idle, event.Working, event.Blind, event.Partial, event.Stalled, event.Unknown}
	rapid.Check(outer, func(t *rapid.T) {
		scripts := []*eventtest.Script{eventtest.NewScript("q1"), eventtest.NewScript("q2")}
		var events []event.Event
		want := map[string]int{}
		for i := range rapid.IntRange(1, 16).Draw(t, "events") {
			s := scripts[rapid.IntRange(0, 1).Draw(t, "queue")].After(rapid.SampledFrom([]time.Duration{11 * time.Second, time.Hour}).Draw(t, "wait"))
			if rapid.Bool().Draw(t, "change") {
				s.Change(fmt.Sprint(i), "", "", rapid.SampledFrom([]event.Canary{event.Passed, event.Failed}).Draw(t, "canary"))
			} else if id := s.State(rapid.SampledFrom(states).Draw(t, "state"), 2, 1).Incident; id != "" {
				want[id]++
			}
			events = append(events, s.Events[len(s.Events)-1])
		}
		must(outer, stored.Purge(streamtest.Patient(outer)))
		publish(outer, conn, events...)
		store, file := openStore(outer, conn), openText(outer, eventtest.Lines(outer, events...), nil)
		for id, count := range want {
			fromStore, fromFile := played(outer, store, history.Replay{Incident: id}), played(outer, file, history.Replay{Incident: id})
			own := slices.DeleteFunc(readIncident(outer, store, id).Records, func(r history.Record) bool { return r.State == nil })
			if !slices.Equal(fromStore, fromFile) || len(own) != count {
				t.Fatalf("%s has %d states; the stream gave %v and the file %v", id, count, fromStore, fromFile)
			}
		}
	})
}

func TestIncidents(t *testing.T) {
	t.Parallel()
	jobs, mail := eventtest.NewScript("jobs"), eventtest.NewScript("mail")
	jobs.Incident()
	mail.State(event.Unknown, 0, 0)
	mail.After(time.Minute).State(event.Partial, 5000, 1200).Complete = false
	mail.After(time.Minute).State(event.Stalled, 9, 0)
	bothSources(t, slices.Concat(jobs.Events, mail.Events), func(t *testing.T, source history.Source) {
		t.Helper()
		list := func(filter history.Filter) string {
			incidents, err := history.Incidents(streamtest.Patient(t), source, filter)
			must(t, err)
			var table strings.Builder
			must(t, history.WriteIncidents(&table, incidents, false))
			return table.String()
		}
		want := `INCIDENT              QUEUE  STATE    OPENED (UTC)         LASTED  MOST HIDDEN  CAUSE
20260309-135959-l001  mail   partial  2026-03-09 13:59:59  open    1,200+       policy_filter
20260309-140129-s001  jobs   blind    2026-03-09 14:01:29  2 min   40           policy_filter
`
		if got := list(history.Filter{}); got != want {
			t.Errorf("got:\n%s", got)
		}
		if got := list(history.Filter{Since: jobs.Now.Add(time.Hour)}); strings.Contains(got, "jobs") || !strings.Contains(got, "mail") {
			t.Errorf("an hour later only mail is open, but got:\n%s", got)
		}
	})
}
