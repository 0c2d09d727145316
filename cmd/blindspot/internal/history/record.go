package history

import (
	"bytes"
	"encoding/json"
	"regexp"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// Record is one stored event.
type Record struct {
	event.Event
	// JSON is the message as stored, including fields that this release does not know,
	// unless it had to be masked.
	JSON []byte

	position uint64 // increases in the order of storing
}

// incident returns the ID of the incident that the record belongs to, if any.
func (r Record) incident() string {
	if r.State == nil {
		return ""
	}
	return r.State.Incident
}

// parseRecord decodes a message, and keeps it.
func parseRecord(message []byte, position uint64) (Record, error) {
	e, err := event.Parse(message)
	r := Record{e, message, position}
	if err != nil || e.Masked || e.Change == nil && (e.State == nil || e.State.Cause == nil) {
		return r, err
	}
	return r, r.upgrade()
}

var stalledFor = regexp.MustCompile(`.*taken for (\d+ (?:ms|s|min|h|d)\b(?: \d+ (?:s|min|h)\b)?)`)

// upgrade takes an event of format 1, which masked nothing and gave stalled_after only in words.
func (r *Record) upgrade() error {
	before, err := json.Marshal(r.Event)
	if err != nil {
		return err
	}
	detector.MaskEvent(r.Event)
	if after, _ := json.Marshal(r.Event); !bytes.Equal(before, after) {
		r.JSON = after
	}
	if r.State != nil && r.State.State == event.Stalled {
		if match := stalledFor.FindStringSubmatch(r.State.Cause.Summary); match != nil {
			wait, _ := config.ParseDuration(match[1]) // one that is too long gives 0
			r.State.Cause.StalledAfterSeconds = wait.Seconds()
		}
	}
	return nil
}
