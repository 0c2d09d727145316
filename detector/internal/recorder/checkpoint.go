package recorder

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/event"
)

const (
	checkpointVersion = 1
	// A change stays recent for this long once jobs have passed under it. Until
	// one has, it stays recent for ever, since the first job may come the next morning.
	recentFor = time.Hour
	maxRecent = 10
)

// checkpoint is what must be remembered of a queue beyond its last event. The
// outbox keeps it for whichever instance leads the queue next.
type checkpoint struct {
	Version int `json:"version"`
	// Database identifies the database that the rest is about.
	Database string `json:"database,omitempty"`
	// Worked identifies the last settings under which a probe reached a verdict.
	Worked string `json:"worked,omitempty"`
	// Proven is the digest of the last rules under which the worker was seen to obtain a job.
	Proven string         `json:"proven,omitempty"`
	Facts  *cause.Facts   `json:"facts,omitempty"`
	Recent []cause.Change `json:"recent,omitempty"`
	incident.Memory
}

// readCheckpoint returns an empty checkpoint for one that it cannot read. At worst
// one change then goes unreported, which is no reason to stop watching.
func readCheckpoint(stored []byte) (c checkpoint, ok bool) {
	if len(stored) > 0 && (json.Unmarshal(stored, &c) != nil || c.Version != checkpointVersion) {
		return checkpoint{Version: checkpointVersion}, false
	}
	c.Version = checkpointVersion
	return c, true
}

// upgrade masks the secrets that format 1 stored in the checkpoint, and reports whether it was in that format.
func (c *checkpoint) upgrade() bool {
	var blamed *event.Cause
	if c.Blame != nil {
		blamed = c.Blame.Cause
	}
	return cause.Upgrade(c.Facts, c.Recent, blamed)
}

// maskedState returns a copy of an event's state, without the secrets that format 1 stored.
func maskedState(e event.Event) *event.State {
	e.State = new(*e.State)
	if c := e.State.Cause; c != nil {
		c = new(*c)
		c.Policies, c.Changes, c.Fixes = slices.Clone(c.Policies), slices.Clone(c.Changes), slices.Clone(c.Fixes)
		e.State.Cause = c
	}
	cause.MaskEvent(e)
	return e.State
}

// WorkedBefore reports whether a stored checkpoint shows that the settings with this digest once led to a verdict.
func WorkedBefore(stored []byte, settings string) bool {
	c, _ := readCheckpoint(stored)
	return c.Worked == settings
}

func (c *checkpoint) encode() []byte {
	stored, _ := json.Marshal(c) // it holds nothing that cannot be marshalled
	return stored
}

func (c *checkpoint) remember(changes []cause.Change) {
	c.Recent = append(c.Recent, changes[:min(len(changes), maxRecent)]...)
	c.Recent = c.Recent[max(0, len(c.Recent)-maxRecent):]
}

// forgetUntil drops the changes up to a time, and reports whether there were any.
func (c *checkpoint) forgetUntil(t time.Time) bool {
	before := len(c.Recent)
	c.Recent = slices.DeleteFunc(c.Recent, func(change cause.Change) bool { return !change.Time.After(t) })
	return len(c.Recent) != before
}
