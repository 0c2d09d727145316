package slack

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// packFormat1 reads a ledger with every field of the first release. The file must never change.
func packFormat1(t *testing.T) (text, value []byte) {
	t.Helper()
	text, err := os.ReadFile("testdata/format-1.json")
	if err == nil {
		value, err = ledger.Pack(text)
	}
	if err != nil {
		t.Fatal(err)
	}
	return text, value
}

func TestFormat1LosesNoFieldAndKeepsItsMeaning(t *testing.T) {
	text, value := packFormat1(t)
	l := ledger.New(nil, newThreads(&config.Config{}), time.Time{})
	if err := l.Unpack(value); err != nil {
		t.Fatal(err)
	}
	if again, err := json.MarshalIndent(l, "", "  "); err != nil || string(again)+"\n" != string(text) {
		t.Errorf("came back as %s, %v", again, err)
	}
	kinds := []ledger.Kind{
		ledger.NewState, ledger.NewCause, ledger.RulesChanged, ledger.Gap, ledger.Reminder, ledger.Returned, ledger.Ended, ledger.LeftOut,
	}
	if !slices.EqualFunc(l.Alerts[0].Replies, kinds, func(n ledger.Reply, kind ledger.Kind) bool { return n.Kind == kind }) {
		t.Error("a kind of reply was renamed")
	}
	if l.Alerts[1].Topic() != ledger.Heartbeats || l.Alerts[2].Topic() != ledger.HeadsUps {
		t.Error("a condition was renamed")
	}
	// Slack keeps keys too, and a later release must recognise the posts of this one.
	l.Apply(event.Event{ID: "E0", Queue: "new", State: &event.State{State: event.Blind, Incident: "i"}})
	if got := l.Alerts[3].Key; got != "qmXOFFPJhcjs" {
		t.Errorf("an event's key is now %s", got)
	}
}

func TestAWrongChecksumIsDamage(t *testing.T) {
	_, value := packFormat1(t)
	var s struct {
		Format int    `json:"format"`
		Gzip   []byte `json:"gzip"`
	}
	if err := json.Unmarshal(value, &s); err != nil {
		t.Fatal(err)
	}
	s.Gzip[len(s.Gzip)-8]++
	value, _ = json.Marshal(s)
	if err := ledger.New(nil, nil, time.Time{}).Unpack(value); !errors.Is(err, ledger.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
