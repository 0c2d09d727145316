package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

const (
	maxWrites      = 16
	maxAssignments = 100 // in one write
)

// Write is one SET clause that the worker applies to a job.
type Write struct {
	Key         string // for Queue.Errorf
	Set         string // the whole clause, without SET
	Assignments []Assignment
	// Preset is set if the user did not write it. Some versions of the library
	// lack some of its columns, which is no error.
	Preset bool
}

// Assignment is `Column = Expr`.
type Assignment struct {
	Column string // unquoted
	// Expr is an expression on the job's row, safe to splice as "(" + Expr + "\n)".
	// It is empty for `= DEFAULT`.
	Expr string
	// Unknown is set for `= ?`, a value that only the worker knows, such as its own name.
	// Expr is then the column itself, and a policy that reads the column cannot be judged.
	Unknown bool
}

func (p Preset) writes() (writes []Write) {
	for _, set := range p.Writes {
		assignments, _ := parseSet(set) // the presets' tests hold that there is no error
		writes = append(writes, Write{Key: "preset", Set: set, Assignments: assignments, Preset: true})
	}
	return writes
}

func readWrites(v value, places map[string]string) (writes []Write) {
	items := v.list()
	if len(items) > maxWrites {
		v.failf("lists more than %s; keep those that take a job from pending to finished", humanize.Count(maxWrites, "step"))
		return nil
	}
	for i, item := range items {
		if !item.is(yaml.ScalarNode) {
			item.failf("must be a SET clause, such as status = 'done'; if it holds a colon and a space, write it on its own line after `- |`")
			return nil
		}
		if _, err := scanFragment(item.node.Value); v.node.Style == yaml.FlowStyle && errors.Is(err, errOpenParenthesis) {
			item.failf("has a ( that is never closed, perhaps since YAML cuts a list in brackets at each comma; write each step on its own line, after `- `")
		}
		set := leadingSet.ReplaceAllString(item.sql(), "$1")
		assignments, err := parseSet(set)
		item.check(err)
		key := itemKey(v, i)
		places[key] = item.place()
		writes = append(writes, Write{Key: key, Set: set, Assignments: assignments})
	}
	return writes
}

var (
	leadingSet = regexp.MustCompile(`(?i)^set\s+([^=\s])`)
	assignment = regexp.MustCompile(`(?s)^\s*(` + namePattern + `)\s*=\s*(\S.*?)\s*$`)
	brackets   = map[string]int{"(": 1, "[": 1, ")": -1, "]": -1}
)

// parseSet takes apart a SET clause that scanFragment has accepted.
func parseSet(set string) ([]Assignment, error) {
	parts, err := splitSet(set)
	if err != nil {
		return nil, err
	}
	if len(parts) > maxAssignments {
		return nil, errors.New("sets more than " + humanize.Count(maxAssignments, "column") + "; keep those that policies read")
	}
	var assignments []Assignment
	for _, part := range parts {
		match := assignment.FindStringSubmatch(part)
		if match == nil {
			return nil, errors.New("must be `column = expression`, with commas between several, such as status = 'done', finished_at = now(); set each column whole, by its name alone")
		}
		a := Assignment{Column: relation{name: match[1]}.catalogName(), Expr: match[2]}
		if slices.ContainsFunc(assignments, func(earlier Assignment) bool { return earlier.Column == a.Column }) {
			return nil, errors.New("sets a column twice; give each UPDATE as its own item")
		}
		switch strings.ToLower(a.Expr) {
		case "default":
			a.Expr = ""
		case "?":
			a.Expr, a.Unknown = match[1], true
		}
		if _, err := scanFragment(match[2]); err != nil {
			return nil, err
		}
		assignments = append(assignments, a)
	}
	return assignments, nil
}

// splitSet cuts a SET clause at the commas between its assignments, and drops comments.
func splitSet(set string) ([]string, error) {
	tokens, err := splitFragment(set)
	if err != nil {
		return nil, err
	}
	var parts []string
	var part strings.Builder
	depth := 0
	for _, token := range tokens {
		depth += brackets[token.Text]
		switch {
		case token.Kind == sqltoken.Comment:
			part.WriteByte(' ')
		case depth == 0 && token.Is(","):
			parts = append(parts, part.String())
			part.Reset()
		case depth == 0 && token.Is("where", "returning"):
			return nil, errors.New("goes on past the SET clause; leave out WHERE and RETURNING")
		default:
			part.WriteString(token.Text)
		}
	}
	return append(parts, part.String()), nil
}
