package rules

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

var (
	settingRead = regexp.MustCompile(`(?i)current_setting\s*\(\s*'([^']+)'`)
	loginRead   = regexp.MustCompile(`(?i)\b(session_user|system_user|session_authorization)\b`)
)

// Inputs is what some policies and views read besides the job, followed through
// the functions that they call and the tables that they look in.
type Inputs struct {
	Settings  []string
	Functions []Function
	Tables    []*Relation
	// Text is the unmasked SQL of the policies, views and functions.
	Text string
	// ReadsLogin is true when they ask who logged in, which SET ROLE does not change.
	ReadsLogin bool
}

// Inputs returns what the given policies and views read.
func (r *Rules) Inputs(policies []Policy, views []*Relation) Inputs {
	var in Inputs
	for _, policy := range policies {
		in.add(r, policy.Using, policy.Calls, policy.Reads)
	}
	for _, view := range views {
		in.add(r, view.Definition, view.Calls, nil)
	}
	slices.Sort(in.Settings)
	in.Settings = slices.Compact(in.Settings)
	return in
}

// ClaimInputs returns what is read by everything that can keep a job from the worker.
func (r *Rules) ClaimInputs(claim []event.Command) Inputs {
	var policies []Policy
	for _, rel := range r.Used(OnPath, InPending) {
		if rel == r.Base() {
			policies = append(policies, rel.Deciding(claim)...)
		} else {
			policies = append(policies, rel.PolicySet(event.Select).Deciding()...)
		}
	}
	return r.Inputs(policies, r.Views())
}

func (in *Inputs) add(r *Rules, text string, calls, reads []pg.OID) {
	for _, match := range settingRead.FindAllStringSubmatch(text, -1) {
		in.Settings = append(in.Settings, strings.ToLower(match[1]))
	}
	in.Text += text + "\n"
	in.ReadsLogin = in.ReadsLogin || loginRead.MatchString(text)

	for _, function := range r.Functions {
		known := slices.ContainsFunc(in.Functions, func(f Function) bool { return f.OID == function.OID })
		if slices.Contains(calls, function.OID) && !known {
			in.Functions = append(in.Functions, function)
			in.add(r, function.Definition, function.Calls, function.Reads)
		}
	}
	for _, table := range r.Used(InPolicy) {
		known := slices.ContainsFunc(in.Tables, func(t *Relation) bool { return t.OID == table.OID })
		if slices.Contains(reads, table.OID) && !known {
			in.Tables = append(in.Tables, table)
			in.add(r, table.Definition, table.Calls, nil)
			for _, policy := range table.PolicySet(event.Select).Deciding() {
				in.add(r, policy.Using, policy.Calls, policy.Reads)
			}
		}
	}
}

// Mentions reports whether text has a name as a whole word, in any case.
func Mentions(text, name string) bool {
	text, name = strings.ToLower(text), strings.ToLower(name)
	inWord := func(r rune, _ int) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsNumber(r) }
	for from := 0; from <= len(text); from++ {
		i := strings.Index(text[from:], name)
		if i < 0 {
			break
		}
		from += i
		if !inWord(utf8.DecodeLastRuneInString(text[:from])) && !inWord(utf8.DecodeRuneInString(text[from+len(name):])) {
			return true
		}
	}
	return false
}
