package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Change is a difference between two readings of the rules. It is safe to store.
type Change struct {
	event.RecentChange
	// Narrows is true when it may have taken something from the worker.
	Narrows bool `json:"narrows,omitempty"`
	// Undo is SQL that reverses it. It is empty if that could give another role more, or needs a masked value.
	Undo string `json:"undo,omitempty"`
	// Note is a sentence that says who can run Undo, or why there is none.
	Note string `json:"note,omitempty"`
	// The hashes tell apart values that read the same once masked.
	BeforeHash string `json:"before_hash,omitempty"`
	AfterHash  string `json:"after_hash,omitempty"`
}

// setting returns the name of the setting whose default changed, or "" for any other change.
func (c Change) setting() string {
	name, _, _ := strings.Cut(c.Object, " for ")
	return humanize.If(c.Kind == event.KindRoleSetting, name)
}

// Published returns changes as a cause carries them.
func Published(changes []Change) []event.RecentChange {
	var list []event.RecentChange
	for _, change := range changes {
		list = append(list, change.RecentChange)
	}
	return list
}

// Compare lists what differs between two sets of facts. Changes that narrow come first.
func Compare(before, after Facts, at time.Time) []Change {
	var changes []Change
	compare := func(was, is Fact) {
		holder := cmp.Or(was, is).Holder
		inBoth := slices.Contains(before.Holders, holder) && slices.Contains(after.Holders, holder)
		concernsWorker := was.Value != "" && !was.ForOthers || is.Value != "" && !is.ForOthers
		if inBoth && concernsWorker && !sameValue(was, is) {
			changes = append(changes, newChange(was, is, at))
		}
	}
	for _, was := range before.List {
		is, _ := after.find(was)
		compare(was, is)
	}
	for _, is := range after.List {
		_, existed := before.find(is)
		// Format 1 did not store policies without USING, so such a one is not new.
		unrecorded := before.Upgraded && is.Kind == event.KindPolicy && !strings.Contains(is.Value, " USING (")
		if !existed && !unrecorded {
			compare(Fact{}, is)
		}
	}
	slices.SortStableFunc(changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Summary, b.Summary))
	})
	return changes
}

func sameValue(was, is Fact) bool {
	switch {
	case was.Value == "" || is.Value == "":
		return false
	case was.Hash == unknownHash:
		return was.format1Hash == "" || was.format1Hash == is.format1Hash
	case was.Hash != "" && is.Hash != "":
		return was.Hash == is.Hash
	default:
		return was.Value == is.Value
	}
}

func newChange(was, is Fact, at time.Time) Change {
	either := cmp.Or(was, is)
	change := Change{Narrows: !either.Incidental && narrows(was, is), BeforeHash: was.Hash, AfterHash: is.Hash}
	change.Undo, change.Note = undoOf(was, is)
	change.Time = event.Timestamp(at)
	change.Difference = event.Difference{Kind: either.Kind, Object: either.Object, Summary: describe(was, is), Before: was.Value, After: is.Value}
	switch {
	case was.Value != is.Value:
	case is.Kind == event.KindRoleSetting:
		change.After = "set to another value"
	default:
		change.Summary += " (in a part that is not shown)"
	}
	return change
}

// rank puts causes before their effects, such as a lost group before the grants that went with it.
func rank(c Change) int {
	order := []event.Kind{event.KindRoleAttribute, event.KindMembership, event.KindOwner, event.KindRowSecurity,
		event.KindPolicy, event.KindView, event.KindFunction, event.KindRoleSetting, event.KindGrant}
	if c.Narrows {
		return slices.Index(order, c.Kind)
	}
	return len(order) + slices.Index(order, c.Kind)
}

func narrows(was, is Fact) bool {
	switch {
	case was.Value == "":
		return !is.Grants || is.Kind == event.KindRoleSetting
	case is.Value == "" || is.Kind == event.KindRoleAttribute:
		return was.Grants
	case is.Kind == event.KindPolicy && was.ForOthers:
		return !is.Grants
	case is.Kind == event.KindRowSecurity:
		return was.Value == "off" || is.Value == "forced"
	default:
		return true
	}
}

func describe(was, is Fact) string {
	object := cmp.Or(was, is).Object
	verb := func(made, ended string) string {
		switch {
		case was.Value == "":
			return made
		case is.Value == "":
			return ended
		default:
			return "changed"
		}
	}
	switch cmp.Or(was, is).Kind {
	case event.KindPolicy:
		return fmt.Sprintf("Policy %s was %s", object, verb("created", "dropped"))
	case event.KindRowSecurity:
		became := map[string]string{"off": "turned off", "on": "turned on", "forced": "forced, for its owner too"}[is.Value]
		if was.Value == "forced" && is.Value == "on" {
			became = "lifted for its owner"
		}
		return fmt.Sprintf("Row-level security on %s was %s", object, became)
	case event.KindFunction:
		if is.Aspect == securityAspect {
			return fmt.Sprintf("Function %s became %s", object, is.Value)
		}
		return fmt.Sprintf("Function %s was replaced", object)
	case event.KindView:
		return fmt.Sprintf("View %s was replaced", object)
	case event.KindOwner:
		return fmt.Sprintf("The owner of %s changed from %s to %s", object, was.Value, is.Value)
	case event.KindMembership:
		return fmt.Sprintf("The membership of %s was %s", object, verb("granted", "revoked"))
	case event.KindRoleAttribute:
		if is.Grants {
			return fmt.Sprintf("Role %s gained %s", object, is.Aspect)
		}
		return fmt.Sprintf("Role %s lost %s", object, is.Aspect)
	case event.KindRoleSetting:
		return fmt.Sprintf("The default of %s was %s", object, verb("set", "reset"))
	default:
		return fmt.Sprintf("The privileges of %s changed from %s to %s", object, was.Value, is.Value)
	}
}
