package sql

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Harmful is the SQLSTATE with which a probe function says that a policy's function locked or wrote a job.
const Harmful = "BS004"

// ProbeFunction is a SECURITY DEFINER function through which the watcher asks which rows of
// one table a role can get. It is all that the function may run, besides the table's policies.
type ProbeFunction struct {
	Role  string `json:"role"`  // raw; it owns the function
	Table string `json:"table"` // quoted, with its schema
	Jobs  string `json:"jobs"`  // likewise; the queue's table, if Table is one that its jobs need
	// Reads is the table or view that the role queries. From is a FROM item that calls it Alias.
	Reads      string   `json:"reads"`
	From       string   `json:"from"`
	Alias      string   `json:"alias"`
	Key        []string `json:"key"` // raw column names
	Conditions []string `json:"conditions"`
	// Writes holds the expressions that the worker assigns, by raw column name.
	Writes map[string][]string `json:"writes"`
	// TenantSetting is the one setting that a request may have it set. It is a custom one, which the watcher could set itself.
	TenantSetting string `json:"tenant_setting,omitempty"`

	// The search path is that of the claim function, or else the configured one, or else the login's.
	ClaimFunction string  `json:"claim_function,omitempty"`
	SearchPath    *string `json:"search_path,omitempty"`
	Login         string  `json:"login"`
}

// Source returns the function's body.
func (f ProbeFunction) Source() string {
	target, _ := json.Marshal(f) // strings cannot fail
	return "BEGIN RETURN blindspot.probe(" + pg.Literal(string(target)) + ", request, keys); END"
}

// Name returns the function's name in the schema blindspot. It changes with all that the function may run.
func (f ProbeFunction) Name() string { return "probe_" + f.id() }

func (f ProbeFunction) id() string { return id(f.Source()) }

// Action is what a probe function is asked.
type Action string

// The actions. Places count from 0, and are those of the request's keys or values.
const (
	Resolve     Action = "resolve"      // the OID of what the role reads
	Unseen      Action = "unseen"       // the places of the keys that a SELECT does not return
	Count       Action = "count"        // how many rows a SELECT returns
	Checksum    Action = "checksum"     // that, and a sum of their places on disk
	KeyChecksum Action = "key_checksum" // that, and a sum of their keys' hashes
	Keys        Action = "keys"         // the keys that it returns
	PlanSelect  Action = "plan_select"  // the shape of that SELECT's plan
	PlanClaim   Action = "plan_claim"   // the shape of the plan of a FOR UPDATE that locks nothing
	CountClaim  Action = "count_claim"  // that plan, run, with how many rows it would have locked
	Failing     Action = "failing"      // the places of the computed rows that fail Condition
)

// ProbeRequest is a question to a probe function.
type ProbeRequest struct {
	Action Action `json:"action"`
	// Rows is one of the function's Conditions, or empty for any row.
	Rows string `json:"rows,omitempty"`
	// ByKey narrows the rows to the given keys. For Failing, it says that each of Values is the key of a job to start from.
	ByKey  bool     `json:"by_key,omitempty"`
	Blocks []string `json:"blocks,omitempty"`
	// After and Until narrow the rows to those after the first of two given keys, and to those up to the second.
	After bool `json:"after,omitempty"`
	Until bool `json:"until,omitempty"`
	// Condition joins Parts of the table's policies by AND and OR. It has "(%s)" in place of each.
	Condition string   `json:"condition,omitempty"`
	Parts     []string `json:"parts,omitempty"`
	// Versions compute a row from each of Values, each from the version before it.
	Versions [][]ComputedColumn `json:"versions,omitempty"`
	Values   [][]*string        `json:"values,omitempty"`
	// Turns repeat Keys or Failing as one tenant after another. The answer is then a JSON array of their answers.
	Turns []Turn `json:"turns,omitempty"`
}

// Turn is a value of the function's TenantSetting, and the Values to try with it.
type Turn struct {
	Tenant string      `json:"tenant"`
	Values [][]*string `json:"values,omitempty"`
}

// ComputedColumn is a column of one version of a row. It keeps its value unless it has an expression or is supplied.
type ComputedColumn struct {
	Name       string `json:"name"` // raw
	Expression string `json:"expression,omitempty"`
	Supplied   *int   `json:"supplied,omitempty"` // its place among a row's values
}

// Call returns the statement that asks the probe function with a name. keys has an array's text for each key column.
func (r ProbeRequest) Call(name string, keys []string) pg.Statement {
	request, _ := json.Marshal(r) // strings cannot fail
	if slices.Contains(keys, "{}") {
		keys = nil // an array of empty arrays must be written as an empty one
	}
	return pg.SQL("SELECT blindspot."+name+"($1, $2)", string(request), "{"+strings.Join(keys, ",")+"}")
}

func (script) Harmful() string  { return Harmful }
func (script) Withheld() string { return pg.Withheld }

func (script) ProbeHelpers() string {
	return "blindspot.probe(jsonb, jsonb, text[]), blindspot.probe_statement(jsonb, jsonb), blindspot.probe_condition(jsonb, oid, jsonb), " +
		"blindspot.probe_row(jsonb, oid, jsonb), blindspot.probe_outline(jsonb), blindspot.probe_error(text, text, text, text), blindspot.probe_path(jsonb)"
}

// ProbesJSON lists each probe function once, with the watchers that may call it.
func (s script) ProbesJSON() (string, error) {
	type wanted struct {
		Name    string   `json:"name"`
		Role    string   `json:"role"`
		Worker  string   `json:"worker"`
		Source  string   `json:"source"`
		Callers []string `json:"callers"`
	}
	byName := map[string]wanted{}
	for _, c := range s.Queues {
		for _, f := range c.Probes {
			name := f.Name()
			callers := slices.Compact(slices.Sorted(slices.Values(append(byName[name].Callers, c.Watcher))))
			byName[name] = wanted{name, f.Role, c.Worker, f.Source(), callers}
		}
	}
	text, err := json.Marshal(each(slices.Sorted(maps.Keys(byName)), func(name string) wanted { return byName[name] }))
	return string(text), err
}
