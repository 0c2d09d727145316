// Package config reads and checks blindspot.yaml. It talks to no server.
package config

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// Config is a checked configuration, with every default and preset filled in.
type Config struct {
	Environment  string // such as "production"; may be empty
	DataDir      string
	Interval     time.Duration
	Settle       time.Duration
	RecoverAfter time.Duration
	UnknownAfter time.Duration
	// ProbeTimeout limits one probe of a table, and so how long a migration can
	// be kept waiting.
	ProbeTimeout time.Duration
	HTTP         string
	PingURL      Secret
	// NoFlapDetection has every incident of a flapping queue reported by itself.
	NoFlapDetection bool
	Queues          []Queue
	NATS            NATS
	Slack           Slack
	PagerDuty       PagerDuty
	Alertmanager    Alertmanager
	Webhook         Webhook
}

// Queue is one job table as one worker sees it.
type Queue struct {
	Name      string
	Database  Secret // the watcher's login: the queue's own, or the top level's
	ListenURL Secret // the same as Database unless set
	Table     string // as written in SQL
	Pending   string // a SQL condition on a row of Table
	// Paused is a SQL condition, true of a pending job that waits on purpose
	// and so does not count towards stalled. It may be empty.
	Paused       string
	Claim        []event.Command // ordered, without repeats; always starts with select
	Worker       Worker
	Key          []string // column names, unquoted; empty for the primary key
	Reads        string   // as written in SQL; empty when the worker names Table
	CanaryRow    string
	CanaryRoles  []string
	StalledAfter time.Duration // 0 is off
	Notify       bool
	Observe      bool // whether a trigger may observe the real worker's polls
	Slack        QueueSlack
	Library      Library // empty without a preset

	// ClaimFunction is the function through which the worker claims, as written in SQL:
	// a name, which may be followed by argument types in parentheses. It may be empty.
	ClaimFunction string
	Writes        []Write // in the order in which the worker applies them
	Needs         []Need

	// places maps a key such as "table" or "worker.role" to its "file:line";
	// the empty key is the queue's own block.
	places map[string]string
}

// SameProbes reports whether two queues ask the same of the database.
func (q Queue) SameProbes(other Queue) bool {
	q.places, q.Slack, q.StalledAfter = other.places, other.Slack, other.StalledAfter
	return reflect.DeepEqual(q, other)
}

// QueueError is an error in one of a queue's keys.
type QueueError struct {
	Place string // "file:line", if there is a file
	Queue string
	Err   error // starts with the key
}

func (e *QueueError) Error() string {
	text := fmt.Sprintf("queue %s: %v", e.Queue, e.Err)
	if e.Place == "" {
		return text
	}
	return e.Place + ": " + text
}

func (e *QueueError) Unwrap() error { return e.Err }

// Errorf returns a *QueueError about one of the queue's keys, such as "pending",
// "worker.role", "database" or a Write's Key, that starts with the key's file and line.
func (q Queue) Errorf(key, format string, args ...any) error {
	parent, _, _ := strings.Cut(key, ".")
	return &QueueError{
		Place: cmp.Or(q.places[key], q.places[parent], q.places[""]),
		Queue: q.Name,
		Err:   fmt.Errorf("%s: %w", itemIndex.ReplaceAllString(key, ""), fmt.Errorf(format, args...)),
	}
}

// itemKey is the key of one item of a list. Errors leave the index out, since they give the line.
func itemKey(list value, index int) string { return fmt.Sprintf("%s[%d]", list.path, index) }

var itemIndex = regexp.MustCompile(`\[\d+\]`)

// Worker is how to act as the worker. Exactly one of URL and Role is set.
type Worker struct {
	URL      Secret
	Role     string            // unquoted
	Settings map[string]string // names in lower case; may include "role"
	Tenants  *Tenants
}

// Tenants is a setting, written `name: {query: ...}`, that the worker sets to each
// of a query's values in turn.
type Tenants struct {
	Setting string
	Query   string
}

// QueueSlack is how a queue's alerts look and where they go, with the top-level
// slack block filling in what the queue leaves out.
type QueueSlack struct {
	Channel string
	Mention string
	Runbook string
}

// NATS is the event store. An empty URL means the embedded server.
type NATS struct {
	URL       Secret
	Creds     string // path of a .creds file
	TLS       TLS
	Prefix    string
	Stream    string
	Replicas  int
	Retention time.Duration
	MaxBytes  int64
}

// TLS holds the paths of PEM files.
type TLS struct {
	CA   string
	Cert string
	Key  string
}

// Slack is where alerts go. At most one of Token and WebhookURL is set.
type Slack struct {
	Token      Secret
	WebhookURL Secret
	APIURL     string // ends in a slash
	QueueSlack        // for queues that the file does not list, and for drills
}

// Enabled reports whether alerts are to be posted at all.
func (s Slack) Enabled() bool { return s.Token != "" || s.WebhookURL != "" }
