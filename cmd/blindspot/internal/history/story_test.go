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
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

func story(t testing.TB, source history.Source, id string) *history.Story {
	t.Helper()
	found, err := history.ReadStory(streamtest.Patient(t), source, id)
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
		if latest := story(t, source, "").ID; latest != second {
			t.Errorf("the latest is %s, want %s rather than the drill", latest, second)
		}
		if _, err := history.ReadStory(streamtest.Patient(t), source, second[:12]); !errors.Is(err, history.ErrNoIncident) {
			t.Errorf("part of an ID gave %v", err)
		}
	})
}

func TestADrillIsTheLatestWhereThereIsNoOther(t *testing.T) {
	t.Parallel()
	bothSources(t, drill(time.Now()), func(t *testing.T, source history.Source) {
		t.Helper()
		if found := story(t, source, ""); !found.Drill || len(found.Records) != 2 {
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
	wantEvents(t, played(t, store, history.Replay{Incident: story(t, store, "").ID}), s.Events[:5]...)
}

func TestTheBookmarkSparesReadingAndNeverMisleads(t *testing.T) {
	t.Parallel()
	conn := newConn(t)
	s := eventtest.NewScript("jobs")
	first := s.Incident()
	for range 50 {
		s.After(time.Minute).State(event.Idle, 0, 0)
	}
	publish(t, conn, s.Events...)
	must(t, openStore(t, conn).MoveBookmark(streamtest.Patient(t)))
	stored, err := conn.Stream(streamtest.Patient(t))
	must(t, err)
	// A message that would draw a warning if it were read.
	_, err = conn.JS.Publish(streamtest.Patient(t), conn.Subjects.State("other"), []byte(`"incident"`))
	must(t, err)
	must(t, openWarning(t, conn, func(string) {}).MoveBookmark(streamtest.Patient(t)))
	if got := story(t, openStore(t, conn), "").ID; got != first {
		t.Errorf("got %s, want %s", got, first)
	}

	s.Events = nil
	second := s.Incident()
	publish(t, conn, s.Events...)
	if got := story(t, openStore(t, conn), "").ID; got != second {
		t.Errorf("after the bookmark: got %s, want %s", got, second)
	}

	must(t, conn.JS.DeleteStream(streamtest.Patient(t), stored.CachedInfo().Config.Name))
	_, err = conn.Stream(streamtest.Patient(t))
	must(t, err)
	s.Events = nil
	s.Incident()
	third := s.Incident()
	for range 50 {
		s.After(time.Minute).State(event.Idle, 0, 0)
	}
	publish(t, conn, s.Events...)
	if got := story(t, openStore(t, conn), "").ID; got != third {
		t.Errorf("in a new stream: got %s, want %s", got, third)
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
	if found := story(t, store, ""); !found.OpenedAt.Equal(s.Events[1].State.OpenedAt) || found.State != event.Blind {
		t.Errorf("got %+v", found.Incident)
	}
}

// The stream's searches must give what reading a whole file gives.
func TestStreamAndFileTellTheSameStories(outer *testing.T) {
	outer.Parallel()
	conn := newConn(outer)
	stored, err := conn.Stream(streamtest.Patient(outer))
	must(outer, err)
	states := []event.Status{event.Idle, event.Working, event.Blind, event.Partial, event.Unknown}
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
			own := slices.DeleteFunc(story(outer, store, id).Records, func(r history.Record) bool { return r.State == nil })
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
