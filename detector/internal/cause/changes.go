package cause

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// Change is a difference between two readings of the rules.
type Change struct {
	event.RecentChange
	// Narrows is true when it may have taken something from the worker.
	Narrows bool `json:"narrows,omitempty"`
	// Undo is SQL that reverses it, unless that could give end users more.
	Undo string `json:"undo,omitempty"`
}

// Published returns changes as a cause carries them.
func Published(changes []Change) []event.RecentChange {
	var list []event.RecentChange
	for _, change := range changes {
		list = append(list, change.RecentChange)
	}
	return list
}

// Compare lists what differs between two sets of facts, what narrows first.
func Compare(before, after Facts, at time.Time) []Change {
	var changes []Change
	compare := func(was, is Fact) {
		either := cmp.Or(was, is)
		inView := slices.Contains(before.Holders, either.Holder) && slices.Contains(after.Holders, either.Holder)
		bears := was.Value != "" && !was.ForOthers || is.Value != "" && !is.ForOthers
		if !inView || !bears || was.Value == is.Value && was.Hash == is.Hash {
			return
		}
		change := Change{Narrows: narrows(was, is), Undo: undo(was, is)}
		change.Time = event.Timestamp(at)
		change.Difference = event.Difference{Kind: either.Kind, Object: either.Object, Summary: describe(was, is), Before: was.Value, After: is.Value}
		if is.Kind == event.KindRoleSetting && was.Value != "" {
			change.After = "set to another value"
		}
		changes = append(changes, change)
	}
	for _, was := range before.List {
		is, _ := after.find(was)
		compare(was, is)
	}
	for _, is := range after.List {
		if _, existed := before.find(is); !existed {
			compare(Fact{}, is)
		}
	}
	slices.SortStableFunc(changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Summary, b.Summary))
	})
	return changes
}

// rank puts causes before their effects: a lost group before the grants that went with it.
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
	case is.Kind == event.KindRowSecurity:
		return was.Value == "off" || is.Value == "forced"
	default:
		return true
	}
}

func undo(was, is Fact) string {
	switch {
	case was.Value == "":
		return is.Drop
	case is.Kind != event.KindPolicy:
		return was.Make
	case is.Drop == "" || was.Make == "":
		return ""
	default:
		return is.Drop + "\n" + was.Make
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
