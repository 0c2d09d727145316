// Package sql holds what blindspot installs in a database (the triggers
// and the worker's canary), its installer, and the format of its notices.
//
// The .sql files are text/template templates.
package sql

import (
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Version is the version of the installed objects, which blindspot.version() returns.
const Version = 2

//go:embed *.sql
var files embed.FS

// Queue is a queue with the facts about it that only the database knows.
type Queue struct {
	Config      config.Queue
	Table       string // quoted, with its schema
	Bare        string // quoted, without
	Partitioned bool
	View        bool     // the worker reads through a view
	Key         []string // raw column names; none if the table has no key
	Worker      string   // raw role names
	Watcher     string
	// ClaimFunction is as pg_identify_object spells it; empty if there is none.
	ClaimFunction string
	SearchPath    string // the watcher's
	// Probes are installed unless the watcher can become the worker.
	Probes []ProbeFunction
}

// InstallScript returns the SQL that leaves a database with exactly these
// queues installed.
func InstallScript(queues []Queue) string {
	s := script{quotes: quotesAbsentFrom(fmt.Sprintf("%+v", queues))}
	for _, q := range queues {
		canary := canary{Queue: q, quotes: s.quotes, Name: q.Config.Name, ID: queueID(q.Config.Name)}
		if q.Config.Notify {
			canary.TriggerID = id("table " + q.Table)
			if !slices.ContainsFunc(s.Triggers, func(t trigger) bool { return t.ID == canary.TriggerID }) {
				s.Triggers = append(s.Triggers, trigger{quotes: s.quotes, ID: canary.TriggerID, Table: q.Table, Partitioned: q.Partitioned, Columns: q.Key})
			}
		}
		if q.observed() {
			canary.PollTriggerID = s.observe(q)
		}
		s.Queues = append(s.Queues, canary)
	}
	return s.render("install.sql")
}

// observe adds a queue to its table's poll trigger, and returns the trigger's ID.
func (s *script) observe(q Queue) string {
	i := slices.IndexFunc(s.PollTriggers, func(t pollTrigger) bool { return t.Table == q.Table })
	if i < 0 {
		i = len(s.PollTriggers)
		s.PollTriggers = append(s.PollTriggers, pollTrigger{quotes: s.quotes, ID: pollTriggerID(q.Table), Table: q.Table})
	}
	s.PollTriggers[i].Queues = append(s.PollTriggers[i].Queues, q)
	return s.PollTriggers[i].ID
}

// UninstallScript returns the SQL that removes all that was installed.
func UninstallScript() string {
	return script{quotes: quotesAbsentFrom("")}.render("uninstall.sql")
}

// Digest identifies the settings of a queue that its installed objects depend on.
func Digest(q config.Queue) string {
	return id(fmt.Sprintln(q.Table, q.Pending, q.Reads, q.Claim, q.Key, q.CanaryRoles, q.Notify,
		q.Worker.Role, q.Worker.Settings["role"], q.Worker.Tenants != nil))
}

// installedDigest adds to Digest the settings that the database cannot reject.
func installedDigest(q config.Queue) string {
	return id(fmt.Sprintln(Digest(q), q.Observe, SettingNames(q.Worker), q.ClaimFunction, writtenColumns(q)))
}

func queueID(name string) string { return id("queue " + name) }

// id returns the suffix for an installed object's name, which is too short to hold the name of a queue.
func id(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}

// quotes are the dollar quotes around the script, around each of its blocks, and around each function's body.
type quotes struct{ Quote, Block, Body string }

func quotesAbsentFrom(text string) quotes {
	tail := ""
	for strings.Contains(text, "$blindspot"+tail) || strings.Contains(text, "$block"+tail) || strings.Contains(text, "$body"+tail) {
		tail += "_"
	}
	return quotes{Quote: "$blindspot" + tail + "$", Block: "$block" + tail + "$", Body: "$body" + tail + "$"}
}

type script struct {
	quotes
	Queues       []canary
	Triggers     []trigger
	PollTriggers []pollTrigger
}

func (s script) render(name string) string {
	templates := template.New("").Funcs(template.FuncMap{"literal": pg.Literal, "ident": pg.Ident})
	var sql strings.Builder
	if err := template.Must(templates.ParseFS(files, "*.sql")).ExecuteTemplate(&sql, name, s); err != nil {
		panic(err) // the templates are part of the program
	}
	return sql.String()
}

func (script) Version() int { return Version }

func (s script) QueueNames() string {
	return textArray(each(s.Queues, func(c canary) string { return c.Name }))
}

// CanarySearch is PL/pgSQL that returns the result of the canary named by the variable queue, if there is one.
func (s script) CanarySearch() string {
	return canarySearch(slices.Sorted(slices.Values(each(s.Queues, func(c canary) string { return c.Name }))))
}

func canarySearch(names []string) string {
	middle := len(names) / 2
	if middle == 0 {
		return fmt.Sprintf("IF queue = '%s' THEN RETURN blindspot.canary_%s(); END IF;", names[0], queueID(names[0]))
	}
	return fmt.Sprintf(`IF queue < '%s' COLLATE pg_catalog."C" THEN %s`+"\n    ELSE %s END IF;",
		names[middle], canarySearch(names[:middle]), canarySearch(names[middle:]))
}

// QueuesJSON is what the installation records of each queue.
func (s script) QueuesJSON() (string, error) {
	queues := map[string]map[string]string{}
	for _, c := range s.Queues {
		queues[c.Name] = map[string]string{
			"digest": installedDigest(c.Config), "canary": "blindspot.canary_" + c.ID + "()", "job_table": c.Table,
			"trigger_id": c.TriggerID, "poll_trigger_id": c.PollTriggerID,
		}
	}
	text, err := json.Marshal(queues)
	return string(text), err
}

func (s script) WantedIDs() string {
	ids := slices.Concat(each(s.Queues, func(c canary) string { return c.ID }), each(s.Triggers, func(t trigger) string { return t.ID }))
	for _, c := range s.Queues {
		ids = append(ids, each(c.Probes, ProbeFunction.id)...)
	}
	for _, t := range s.PollTriggers {
		ids = slices.Concat(ids, []string{t.ID}, each(t.names(), questionID))
	}
	return textArray(ids)
}

func (s script) watchers() []string {
	return each(s.Queues, func(c canary) string { return c.Watcher })
}

func (s script) Watchers() string { return roleList(s.watchers()) }

func (s script) WatcherNames() string { return textArray(s.watchers()) }

func (s script) Readers() string { return roleList(slices.Concat(each(s.Queues, canary.readers)...)) }

type canary struct {
	Queue
	quotes
	Name, ID, TriggerID, PollTriggerID string
}

func (c canary) readers() []string { return append([]string{c.Worker}, c.Config.CanaryRoles...) }

func (c canary) ReaderList() string { return roleList(c.readers()) }
func (c canary) Condition() string  { return pg.Condition(c.Config.Pending) }
func (c canary) Tenants() bool      { return c.Config.Worker.Tenants != nil }
func (c canary) Updates() bool      { return slices.Contains(c.Config.Claim, event.Update) }
func (c canary) Deletes() bool      { return slices.Contains(c.Config.Claim, event.Delete) }

func (c canary) From() string {
	if c.Config.Reads == "" {
		return c.Table
	}
	return c.Config.Reads + " AS " + c.Bare
}

// Relation is the name of the table or view that the worker reads, as a literal.
func (c canary) Relation() string { return pg.Literal(cmp.Or(c.Config.Reads, c.Table)) }

func (c canary) Settings() string { return textArray(SettingNames(c.Config.Worker)) }

func (c canary) LockFreeClaim() string { return lockFreeClaim(c.From(), c.Condition()) }

// lockFreeClaim is a query that applies the SELECT and UPDATE policies. Its join
// raises BS001 at the first row that passes them, before that row is locked.
func lockFreeClaim(from, condition string) string {
	return "SELECT FROM (SELECT FROM " + from + " WHERE " + condition + ") blindspot_job " +
		"JOIN (SELECT OFFSET 0) blindspot_once ON blindspot.stop_at_first_job() FOR UPDATE OF blindspot_job SKIP LOCKED"
}

func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func textArray(texts []string) string {
	return "ARRAY[" + strings.Join(each(texts, pg.Literal), ", ") + "]::pg_catalog.text[]"
}

func roleList(roles []string) string {
	return strings.Join(each(slices.Compact(slices.Sorted(slices.Values(roles))), pg.Ident), ", ")
}
