package detector

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/incident"
)

const (
	memoVersion = 1
	// A change stays recent for this long once jobs have passed under it, and
	// for as long as none has: the first job may come the next morning.
	recentFor = time.Hour
	maxRecent = 10
)

// memo is what a queue's detector must remember beyond its last event. The
// journal keeps it for whoever leads the queue next.
type memo struct {
	Version int `json:"version"`
	// Worked identifies the settings under which a look last reached a verdict.
	Worked string         `json:"worked,omitempty"`
	Facts  *cause.Facts   `json:"facts,omitempty"`
	Recent []cause.Change `json:"recent,omitempty"`
	incident.Memory
}

// readMemo returns an empty memo for one that it cannot read: the cost is one
// change that goes unreported, which is no reason to stop watching.
func readMemo(stored []byte) (m memo, ok bool) {
	if len(stored) > 0 && (json.Unmarshal(stored, &m) != nil || m.Version != memoVersion) {
		return memo{Version: memoVersion}, false
	}
	m.Version = memoVersion
	return m, true
}

func (m *memo) bytes() []byte {
	stored, _ := json.Marshal(m) // it holds nothing that cannot be marshalled
	return stored
}

func (m *memo) remember(changes []cause.Change) {
	m.Recent = append(m.Recent, changes[:min(len(changes), maxRecent)]...)
	m.Recent = m.Recent[max(0, len(m.Recent)-maxRecent):]
}

// forgetBefore drops the changes up to a time, and reports whether there were any.
func (m *memo) forgetBefore(t time.Time) bool {
	before := len(m.Recent)
	m.Recent = slices.DeleteFunc(m.Recent, func(change cause.Change) bool { return !change.Time.After(t) })
	return len(m.Recent) != before
}
