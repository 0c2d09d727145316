package sql

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// NoticeKind is what a notice reports.
type NoticeKind string

// The kinds of notice.
const (
	Insert NoticeKind = "insert" // jobs were inserted
	Miss   NoticeKind = "miss"   // a worker's canary found it blind
	Poll   NoticeKind = "poll"   // a worker polled while the detector had a question
	Test   NoticeKind = "test"   // sent to check that notices reach the listener
)

// Outcome is what a poll's session obtained when it was tried on a waiting job. Any
// other value means that the trigger could not tell.
type Outcome string

// The outcomes.
const (
	Obtained Outcome = "obtained"
	Others   Outcome = "others" // not the job, but a row beside it
	Missed   Outcome = "missed"
)

// Notice is the payload of a notification. It is only a hint, which makes the
// detector probe the table.
type Notice struct {
	Kind NoticeKind `json:"kind"`

	Table string `json:"table"` // that the statement named

	// The fields of an Insert. Keys holds likely keys of some of the new jobs, oldest
	// first, as text in the order of Columns. It may be empty.
	Columns  []string   `json:"columns"`
	Keys     [][]string `json:"keys"`
	Throttle int64      `json:"gate"` // the value that this notice left in the table's throttle

	// The fields of a Miss and of a Poll.
	Queue       string   `json:"queue"`
	Role        string   `json:"role"`
	Application string   `json:"application"`
	Unset       []string `json:"unset"` // the names of settings

	// The field of a Miss.
	Stamp string `json:"stamp"`

	// The fields of a Poll. Place is the job that it was tried on. Acting differs
	// from Role inside a SECURITY DEFINER function.
	Place
	Outcome Outcome `json:"outcome"`
	Took    bool    `json:"took"` // the poll claimed some job
	Acting  string  `json:"acting"`

	// The field of a Test.
	Token string `json:"token"`
}

const (
	maxPayload = 8000 // PostgreSQL's own limit
	maxName    = 63
)

// ParseNotice reads a notification's payload.
func ParseNotice(payload string) (Notice, error) {
	var n Notice
	if len(payload) > maxPayload {
		return n, errors.New("the notice is too long")
	}
	if err := json.Unmarshal([]byte(payload), &n); err != nil {
		// The decoder's own error may quote a key.
		return Notice{}, errors.New("the notice is not JSON of the right shape")
	}
	named := n.Kind == Insert && n.Table != "" || (n.Kind == Miss || n.Kind == Poll) && n.Queue != "" || n.Kind == Test && n.Token != ""
	if !named {
		return Notice{}, errors.New("the notice is of no known kind")
	}
	if len(n.Keys) > maxNoticeKeys || max(len(n.Role), len(n.Acting), len(n.Application)) > 4*maxName {
		return Notice{}, errors.New("the notice holds more than any trigger sends")
	}
	for _, key := range n.Keys {
		if len(key) != len(n.Columns) || len(key) == 0 || strings.Contains(strings.Join(key, ""), "\x00") {
			return Notice{}, fmt.Errorf("the notice has a key that does not fit its %d columns", len(n.Columns))
		}
	}
	return n, nil
}
