package event_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

func TestTheEnvironmentIsPartOfTheData(t *testing.T) {
	source, now := event.Source("my shop/eu"), time.Now()
	for _, sent := range []event.Event{
		event.NewState(source, now, event.State{Queue: "jobs"}),
		event.NewChange(source, now, event.Change{Queue: "jobs"}),
		event.NewHeartbeat(source, now, event.Heartbeat{Queue: "jobs"}),
	} {
		sent.Environment = "staging"
		message, _ := json.Marshal(sent)
		var plain struct{ Data map[string]any }
		if err := json.Unmarshal(message, &plain); err != nil || plain.Data["environment"] != "staging" || plain.Data["queue"] != "jobs" {
			t.Errorf("got %s, %v", message, err)
		}
		if got, err := event.Parse(message); err != nil || !reflect.DeepEqual(got, sent) || got.Database() != "my shop/eu" {
			t.Errorf("%s came back as %+v, %v", message, got, err)
		}
	}
}
