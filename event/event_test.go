package event_test

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

func TestEventsSurviveTheRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		count := rapid.Ptr(rapid.Int64Min(0), true).Draw(t, "count")
		local := time.Unix(0, rapid.Int64Min(0).Draw(t, "time")).In(time.FixedZone("", 3600))
		at, source := event.Timestamp(local), event.Source(text)
		difference := event.Difference{Kind: event.KindPolicy, Object: text, After: text}
		for _, sent := range []event.Event{
			event.NewState(source, local, event.State{
				Queue: "jobs", Table: text, State: event.Blind, Since: at, Pending: count, Gap: &event.Gap{From: at, To: at},
				Cause: &event.Cause{Summary: text, Changes: []event.RecentChange{{Difference: difference, Time: at}}},
			}),
			event.NewChange(source, local, event.Change{Queue: "jobs", Changes: []event.Difference{difference}}),
			event.NewHeartbeat(source, local, event.Heartbeat{Queue: "jobs", Role: text, Hidden: count, LookedAt: at}),
		} {
			message, err := json.Marshal(sent)
			if err != nil {
				t.Fatal(err)
			}
			var got event.Event
			if err := json.Unmarshal(message, &got); err != nil || !reflect.DeepEqual(got, sent) {
				t.Fatalf("%s came back as %+v, %v", message, got, err)
			}
		}
	})
}

// The file has every field of the first release, and must never change: streams
// and kept files hold such events for good.
func TestEventsOfVersion1LoseNoField(t *testing.T) {
	text, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		e, err := event.Parse([]byte(line))
		if err != nil {
			t.Fatal(err)
		}
		if again, err := json.Marshal(e); err != nil || string(again)+"\n" != line {
			t.Errorf("%s came back as %s, %v", line, again, err)
		}
	}
}

func TestParseAcceptsWhatLaterReleasesAdd(t *testing.T) {
	e, err := event.Parse([]byte(`{"specversion":"1.0","id":"a","type":"blindspot.novel.v1","subject":"jobs","data":[1]}`))
	if want := (event.Event{ID: "a", Type: "blindspot.novel.v1", Queue: "jobs"}); err != nil || e != want {
		t.Errorf("an unknown type gave %+v, %v", e, err)
	}
	e, err = event.Parse([]byte(`{"specversion":"1.0","id":"a","type":"blindspot.state.v1","trace":"x","data":{"state":"idle","more":{}}}`))
	if err != nil || e.State.State != event.Idle || e.State.Pending != nil {
		t.Errorf("unknown fields gave %+v, %v", e, err)
	}
}

func TestParseRefusesWhatIsNoEvent(t *testing.T) {
	for message, want := range map[string]string{
		``:                 "not an event",
		`[]`:               "not an event",
		`{"queue":"jobs"}`: "specversion",
		`{"specversion":"1.0","id":"a","type":"blindspot.state.v1"}`:                      "data of",
		`{"specversion":"1.0","id":"a","type":"blindspot.state.v1","data":null}`:          "data of",
		`{"specversion":"1.0","id":"a","type":"blindspot.state.v1","data":{"seq":"one"}}`: "data of",
	} {
		if _, err := event.Parse([]byte(message)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", message, err, want)
		}
	}
}

func TestSubjects(t *testing.T) {
	live := event.Subjects{Prefix: event.DefaultPrefix}
	for want, e := range map[string]event.Event{
		"state.jobs":     event.NewState("", time.Now(), event.State{Queue: "jobs"}),
		"change.jobs":    event.NewChange("", time.Now(), event.Change{Queue: "jobs"}),
		"heartbeat.jobs": event.NewHeartbeat("", time.Now(), event.Heartbeat{Queue: "jobs"}),
	} {
		if live.Of(e) != "blindspot."+want || live.Replay().Of(e) != "blindspot-replay."+want {
			t.Errorf("got %s and %s for %s", live.Of(e), live.Replay().Of(e), want)
		}
	}
}
