package writers

import (
	"cmp"
	"context"
	_ "embed"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

//go:embed claims.sql
var claimsSQL string

// ClaimFunction is a function that seems to claim a table's jobs.
type ClaimFunction struct {
	Name    string // as claim_function takes it: with argument types only if it is overloaded
	Owner   string // raw
	Definer bool
	Callers []string // raw; the roles that have EXECUTE
	Public  bool     // every role has
}

// MayBeALibrarys reports whether a queue library may have made the function, in which case
// its preset covers it. None of them makes one that is SECURITY DEFINER.
func (f ClaimFunction) MayBeALibrarys() bool { return !f.Definer }

type function struct {
	ClaimFunction
	Raw, Schema, Source, SearchPath string
	Arguments                       []string
	ReturnsValue, ReturnsRows       bool
}

type table struct {
	OID         pg.OID
	Schema, Raw string
	Namesakes   []string // the schemas that have a relation of this name, its own included
}

// ClaimFunctions returns the functions that seem to claim each table's jobs, the most likely first.
func ClaimFunctions(ctx context.Context, query Querier, tables []pg.OID) (map[pg.OID][]ClaimFunction, error) {
	catalog, err := read[struct {
		Tables    []table
		Functions []function
	}](ctx, query, claimsSQL, pg.OIDs(tables))
	if err != nil {
		return nil, err
	}
	byName := map[string][]table{}
	for _, t := range catalog.Tables {
		byName[t.Raw] = append(byName[t.Raw], t)
	}
	type candidate struct {
		ClaimFunction
		table    pg.OID
		evidence int
	}
	var candidates []candidate
	for _, f := range catalog.Functions {
		statements := map[pg.OID][]string{}
		for _, u := range append(uses(f.Source), pgmqUses(f.Source, catalog.Tables)...) {
			for _, t := range byName[u.table] {
				if u.command != Insert && f.schemaOf(u, t.Namesakes) == t.Schema {
					statements[t.OID] = append(statements[t.OID], u.statement)
				}
			}
		}
		for oid, onTable := range statements {
			if evidence := f.evidence(strings.Join(onTable, ";")); evidence >= likelyFrom {
				candidates = append(candidates, candidate{f.ClaimFunction, oid, evidence})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.evidence, a.evidence) })
	found := map[pg.OID][]ClaimFunction{}
	for _, c := range candidates {
		found[c.table] = append(found[c.table], c.ClaimFunction)
	}
	return found, nil
}

const anyDefinerSQL = `SELECT to_json(EXISTS (SELECT FROM pg_proc WHERE oid >= 16384 AND prosecdef AND provolatile = 'v'
	AND pronamespace IS DISTINCT FROM to_regnamespace('blindspot')))`

// AnyDefiner reports whether the database may have a claim function that is SECURITY DEFINER.
// It takes a small part of the time of ClaimFunctions.
func AnyDefiner(ctx context.Context, query Querier) bool {
	found, err := read[bool](ctx, query, anyDefinerSQL)
	return found || err != nil
}

// schemaOf says in which of the schemas that have such a table the function finds it.
// Without a search path of its own it has the caller's, which is not known.
func (f function) schemaOf(u use, schemas []string) string {
	if u.schema != "" {
		return u.schema
	}
	path := append([]string{f.Schema, "public"}, schemas...)
	if f.SearchPath != "" {
		path = strings.Split(f.SearchPath, ",")
	}
	for _, written := range path {
		if schema := strings.Trim(written, `" `); slices.Contains(schemas, schema) {
			return schema
		}
	}
	return ""
}

var pgmqRead = regexp.MustCompile(`(?i)\bpgmq\.(?:read\w*|pop)\s*\(\s*(?:queue_name\s*(?::=|=>)\s*)?(?:'([^']*)')?`)

// pgmqUses lists the queues that a function reads through pgmq's own functions:
// the one that it names, or else all.
func pgmqUses(source string, tables []table) (found []use) {
	for _, match := range pgmqRead.FindAllStringSubmatch(source, -1) {
		for _, t := range tables {
			if t.Schema == "pgmq" && (match[1] == "" || t.Raw == "q_"+strings.ToLower(match[1])) {
				found = append(found, use{command: event.Update, schema: t.Schema, table: t.Raw, statement: "skip locked"})
			}
		}
	}
	return found
}

// likelyFrom is the weight of evidence from which a function is taken for a claim.
const likelyFrom = 2

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	// The first of these words in a name says what the function is for.
	purposeWord = regexp.MustCompile(`(?:^|_)(?:(claim|take|dequeue|fetch|pop|lease|reserve|acquire|pick|pickup|poll|pull|grab|checkout|next|lock|read|receive)|` +
		`complete|finish|finalize|fail|ack|nack|cancel|retry|requeue|reschedule|release|reset|reap|recover|rescue|reclaim|expire|timeout|unlock|` +
		`purge|prune|clean|cleanup|clear|sweep|archive|delete|remove|heartbeat|extend|renew|enqueue|add|create|submit|upsert|update|set|mark|stale|stuck)(?:_|$)`)
	skipsLocked = regexp.MustCompile(`(?i)\bskip\s+locked\b|\bpg_try_advisory`)
	limited     = regexp.MustCompile(`(?i)\blimit\b`)
	idEquals    = regexp.MustCompile(`(?i)\b(?:where|and)\s+\(*(?:\w+\.)?(?:(?:job|task|msg)_)?id\s*=\s*(?:any\s*\(\s*)?(?:\w+\.)?(\w+|\$\d)`)
)

// evidence weighs the function's name, its result and its statements on the table.
// Functions that finish, cancel or clear away jobs update the table too.
func (f function) evidence(statements string) (weight int) {
	if !limited.MatchString(statements) && f.isGivenItsJob(statements) {
		return 0
	}
	purpose := purposeWord.FindStringSubmatch(strings.ToLower(wordStart.ReplaceAllString(f.Raw, "${1}_$2")))
	for _, sign := range []struct {
		holds  bool
		weight int
	}{
		{skipsLocked.MatchString(statements), 2},
		{limited.MatchString(statements), 1},
		{f.ReturnsValue, 1},
		{f.ReturnsRows, 1},
		{purpose != nil && purpose[1] != "", 2},
		{purpose != nil && purpose[1] == "", -4},
	} {
		if sign.holds {
			weight += sign.weight
		}
	}
	return weight
}

// isGivenItsJob reports whether the caller passes a job's ID, and so has found the job some other way.
func (f function) isGivenItsJob(statements string) bool {
	return slices.ContainsFunc(idEquals.FindAllStringSubmatch(statements, -1), func(match []string) bool {
		return match[1][0] == '$' || slices.Contains(f.Arguments, strings.ToLower(match[1]))
	})
}
