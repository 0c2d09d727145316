package rules

import (
	"regexp"
	"slices"
	"strings"
)

// GuardedCast shows users how to write a need's `where` so that no job makes it raise an error.
const GuardedCast = "id = CASE WHEN args->>'id' ~ '^[0-9]{1,9}$' THEN (args->>'id')::int END"

var cast = regexp.MustCompile(`(?i)::\s*"?(\w+)|\bcast\s*\(`)

// CastMayFail reports whether the need's `where` has a cast that some job's value could fail, with no CASE to guard it.
func (n Need) CastMayFail() bool {
	fallible := func(match []string) bool { return !strings.EqualFold(match[1], "text") }
	return !Mentions(n.Config.Where, "case") && slices.ContainsFunc(cast.FindAllStringSubmatch(n.Config.Where, -1), fallible)
}
