package cause

import (
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/mask"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

const (
	format1HashBytes = 3
	// unknownHash marks a fact of format 1 whose whole value was not stored.
	unknownHash = "unknown"
)

// Upgrade masks, in place, what format 1 stored: a checkpoint's facts and recent changes,
// and the causes of an open incident. It reports whether they were in that format, and
// so must be stored again. Facts and causes may be nil.
//
// The catalog is not at hand, so it also masks long names of roles, relations and enum labels.
func Upgrade(facts *Facts, recent []Change, causes ...*event.Cause) (changed bool) {
	if facts == nil || facts.Format >= factsFormat {
		return false
	}
	facts.Format, facts.Upgraded = factsFormat, true
	for i, fact := range facts.List {
		facts.List[i] = upgradeFact(fact)
	}
	for i := range recent {
		maskDifference(&recent[i].Difference)
		if len(mask.SQL(recent[i].Undo, nil).Hidden) > 0 {
			recent[i].Undo, recent[i].Note = "", maskedDefinition
		}
	}
	for _, cause := range causes {
		if cause != nil {
			upgradeCause(cause)
		}
	}
	return true
}

// UpgradeDigest returns the Digest of some rules if stored is their digest in format 1, and otherwise stored.
func UpgradeDigest(stored string, r *rules.Rules, queue config.Queue) string {
	whole := func(text string) string { return text }
	if stored == fastHash(digestText(r, queue, whole, whole), 8) {
		return Digest(r, queue)
	}
	return stored
}

func holdsSQL(kind event.Kind) bool {
	return kind == event.KindPolicy || kind == event.KindView || kind == event.KindFunction
}

func upgradeFact(fact Fact) Fact {
	switch {
	case fact.Hash != "":
		// It is a role's default, or a definition that was cut short. Its SQL may hold more than its value.
		fact.format1Hash, fact.Hash, fact.Make = fact.Hash, unknownHash, ""
	case holdsSQL(fact.Kind):
		fact.Hash = definitionHash(fact.Object, fact.Value)
	}
	if holdsSQL(fact.Kind) {
		return fact.masked(nil)
	}
	return fact
}

func maskDifference(d *event.Difference) {
	if holdsSQL(d.Kind) {
		d.Before, d.After = mask.SQL(d.Before, nil).Shown, mask.SQL(d.After, nil).Shown
	}
}

// quotedError matches a server's message, which format 1 put in a summary and which can quote a row.
var quotedError = regexp.MustCompile(`(?s)( raises? an error for .+?): .*`)

func upgradeCause(cause *event.Cause) {
	if !strings.Contains(cause.Summary, "SQLSTATE") {
		cause.Summary = quotedError.ReplaceAllString(cause.Summary, "$1.")
	}
	for i, policy := range cause.Policies {
		cause.Policies[i].Using = mask.SQL(policy.Using, nil).Shown
	}
	for i := range cause.Changes {
		maskDifference(&cause.Changes[i].Difference)
	}
	// Format 1 also suggested role defaults, BYPASSRLS and policies for all commands.
	cause.Fixes = slices.DeleteFunc(cause.Fixes, func(fix event.Fix) bool {
		return strings.Contains(fix.Summary+fix.SQL, "ALTER ROLE") || strings.Contains(fix.SQL, "worker_uses_all")
	})
	for i, fix := range cause.Fixes {
		if len(mask.SQL(fix.SQL, nil).Hidden) > 0 {
			cause.Fixes[i] = event.Fix{Summary: sentences(fix.Summary, maskedSQL)}
		}
	}
}
