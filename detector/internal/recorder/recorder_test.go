package recorder_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/detector/internal/recorder"
	"github.com/blindspot-pg/blindspot/event"
)

var (
	epoch    = time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)
	settings = recorder.Settings{Source: event.Source("shop"), Digest: "settings", RecoverAfter: 10 * time.Second}
	discard  = slog.New(slog.DiscardHandler)
)

func verdict(at time.Time, pending, hidden int64) incident.Verdict {
	state := event.State{Queue: "jobs", State: event.Working, Since: at, Pending: &pending, Hidden: &hidden, Canary: event.Passed}
	if hidden > 0 {
		state.State, state.Canary, state.Cause = event.Blind, event.Failed, &event.Cause{Code: event.PolicyFilter}
	}
	return incident.Verdict{State: state, Rules: "rules"}
}

func TestARepeatedVerdictStoresNothing(t *testing.T) {
	r := recorder.Resume(settings, recorder.Past{}, epoch, discard)
	first := r.Record(epoch, verdict(epoch, 1, 0))
	if len(first.Events) != 1 || !recorder.WorkedBefore(first.Checkpoint, "settings") || recorder.WorkedBefore(first.Checkpoint, "others") {
		t.Errorf("%+v", first)
	}
	if again := r.Record(epoch.Add(time.Second), verdict(epoch.Add(time.Second), 2, 0)); again.Events != nil || again.Checkpoint != nil {
		t.Errorf("%+v", again)
	}
}

func TestTheNextLeaderHasTheHistoryAndTheIncident(t *testing.T) {
	r := recorder.Resume(settings, recorder.Past{}, epoch, discard)
	r.Record(epoch, verdict(epoch, 1, 0))
	opened := r.Record(epoch, verdict(epoch, 1, 1))

	later := epoch.Add(time.Minute)
	r = recorder.Resume(settings, recorder.Past{Last: &opened.Events[0], Checkpoint: opened.Checkpoint, WatchedUntil: epoch}, later, discard)
	if history := r.History(); history.Proven != "rules" || history.Blame == nil {
		t.Errorf("%+v", history)
	}
	resumed := r.Record(later, verdict(later, 1, 1)).Events[0].State
	if resumed.Incident != opened.Events[0].State.Incident || resumed.Seq != 3 || *resumed.Gap != (event.Gap{From: epoch, To: later}) {
		t.Errorf("%+v", resumed)
	}
}

func TestACheckpointThatCannotBeReadIsReplaced(t *testing.T) {
	r := recorder.Resume(settings, recorder.Past{Checkpoint: []byte(`{"version": 99, "proven": "theirs"}`)}, epoch, discard)
	if r.History().Proven != "" || !recorder.WorkedBefore(r.Record(epoch, verdict(epoch, 1, 0)).Checkpoint, "settings") {
		t.Errorf("%+v", r.History())
	}
}

func TestAnotherDatabaseOfTheSameNameInheritsNothing(t *testing.T) {
	r := recorder.Resume(settings, recorder.Past{}, epoch, discard)
	r.NoteDatabase("staging", epoch)
	opened := r.Record(epoch, verdict(epoch, 1, 1))

	r = recorder.Resume(settings, recorder.Past{Last: &opened.Events[0], Checkpoint: opened.Checkpoint}, epoch, discard)
	r.NoteDatabase("", epoch)
	r.NoteDatabase("staging", epoch)
	if !r.Incident().Open() {
		t.Fatal("the same database lost its incident")
	}
	r.NoteDatabase("production", epoch)
	events := r.Record(epoch, verdict(epoch, 1, 0)).Events
	if len(events) != 2 || !events[0].State.Removed || events[0].State.Phase != event.Resolved || events[1].State.Incident != "" || events[1].State.Seq != 3 {
		t.Errorf("%+v", events)
	}
}

func TestAPoolersOtherNameForTheDatabaseKeepsTheIncident(t *testing.T) {
	r := recorder.Resume(settings, recorder.Past{}, epoch, discard)
	r.NoteDatabase("production", epoch)
	opened := r.Record(epoch, verdict(epoch, 1, 1))

	byAlias := settings
	byAlias.Source = event.Source("shop_pool")
	r = recorder.Resume(byAlias, recorder.Past{Last: &opened.Events[0], Checkpoint: opened.Checkpoint}, epoch, discard)
	r.NoteDatabase("production", epoch)
	if !r.Incident().Open() {
		t.Error("the incident was ended")
	}
}
