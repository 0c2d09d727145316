package slack

import (
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// format1 reads a ledger with every field of the first release. The file must never change.
func format1(t *testing.T) []byte {
	t.Helper()
	text, err := os.ReadFile("testdata/format-1.json")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestFormat1LosesNoFieldAndKeepsItsMeaning(t *testing.T) {
	text := format1(t)
	l := ledger.New(nil, newThreads(&config.Config{}, nil), time.Time{})
	if err := unpack(l, 1, text); err != nil {
		t.Fatal(err)
	}
	// The one field that has moved: from a channel to each of the alerts that wait for it.
	doubt := regexp.MustCompile(`\n *"doubt": "(.*)",`)
	if since := doubt.FindSubmatch(text)[1]; l.Alerts[0].Unconfirmed.Format(time.RFC3339Nano) != string(since) {
		t.Errorf("unconfirmed since %s, want %s", l.Alerts[0].Unconfirmed, since)
	}
	for _, a := range l.Alerts {
		a.Unconfirmed = time.Time{}
	}
	if again, err := json.MarshalIndent(l, "", "  "); err != nil || string(again)+"\n" != string(doubt.ReplaceAll(text, nil)) {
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
	packed, err := ledger.Pack(format1(t))
	if err != nil {
		t.Fatal(err)
	}
	packed[len(packed)-8]++
	value, _ := json.Marshal(ledger.Head{Format: 1, Gzip: packed})
	if err := ledger.New(nil, nil, time.Time{}).Unpack(value, nil); !errors.Is(err, ledger.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
