package cause

import "strings"

// These limits keep an event well within the megabyte that NATS accepts.
const (
	// MaxChanges is the most differences that one event lists.
	MaxChanges = 50
	maxListed  = 20
	maxText    = 4000
	maxSQL     = 16000
)

func clip(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + " […]"
}

// wholeOrNone drops SQL that is too long, since a part of it must not be run.
func wholeOrNone(sql string) string {
	if len(sql) > maxSQL {
		return ""
	}
	return sql
}

// script joins statements into the SQL of a fix.
func script(statements []string) string { return wholeOrNone(strings.Join(statements, "\n")) }

// sentences joins those of the sentences that are not empty.
func sentences(all ...string) string {
	return strings.Join(pick(all, func(i int) bool { return all[i] != "" }), " ")
}
