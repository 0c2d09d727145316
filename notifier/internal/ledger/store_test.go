package ledger

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/wording"
)

// packFormat1 reads a ledger with every field of the first release. The file must never change.
func packFormat1(t *testing.T) (text, value []byte) {
	t.Helper()
	text, err := os.ReadFile("testdata/format-1.json")
	if err == nil {
		value, err = Pack(text)
	}
	if err != nil {
		t.Fatal(err)
	}
	return text, value
}

func TestFormat1LosesNoFieldAndKeepsItsMeaning(t *testing.T) {
	text, value := packFormat1(t)
	l, err := Unpack(&config.Config{}, value)
	if err != nil {
		t.Fatal(err)
	}
	if again, err := json.MarshalIndent(l, "", "  "); err != nil || string(again)+"\n" != string(text) {
		t.Errorf("came back as %s, %v", again, err)
	}
	kinds := []wording.Kind{
		wording.NewState, wording.NewCause, wording.RulesChanged, wording.Gap, wording.Reminder, wording.Returned, wording.Ended, wording.LeftOut,
	}
	if !slices.EqualFunc(l.Stories[0].Notes, kinds, func(n Note, kind wording.Kind) bool { return n.Kind == kind }) {
		t.Error("a kind of note was renamed")
	}
	if l.Stories[1].topic() != heartbeats || l.Stories[2].topic() != headsUps {
		t.Error("a condition was renamed")
	}
	// Slack keeps keys too, and a later release must recognise the posts of this one.
	if got := key("E0"); got != "qmXOFFPJhcjs" {
		t.Errorf("an event's key is now %s", got)
	}
}

func TestAWrongChecksumIsDamage(t *testing.T) {
	_, value := packFormat1(t)
	var s stored
	if err := json.Unmarshal(value, &s); err != nil {
		t.Fatal(err)
	}
	s.Gzip[len(s.Gzip)-8]++
	value, _ = json.Marshal(s)
	if _, err := Unpack(&config.Config{}, value); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}
