package cause

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// undoOf returns the SQL that turns one fact back into another, and a note on it.
func undoOf(was, is Fact) (sql, note string) {
	switch {
	case cmp.Or(was, is).Kind == event.KindRoleSetting:
		return undoOfDefault(was, is)
	case was.Value == "":
		return is.Drop, ""
	case is.Kind != event.KindPolicy:
		return was.Make, was.Note
	case was.Shape == is.Shape:
		return was.Alter, was.Note
	default:
		return humanize.If(is.Drop != "" && was.Make != "", is.Drop+"\n"+was.Make), was.Note
	}
}

// undoOfDefault is the only source of advice to give a role a default. A new default
// would reach every session of the role, and so can switch off tenant isolation.
func undoOfDefault(was, is Fact) (sql, note string) {
	// Shape has a digit for each level at which the default is set, the one in force first.
	added := was.Value == "" || is.Value != "" && was.Shape != "" && is.Shape[1:] == was.Shape
	switch {
	case added:
		return is.Drop, humanize.If(is.Drop != "", sentences(reconnect, is.Note))
	case was.Make != "" && (is.Shape == "" || is.Shape >= was.Shape):
		return was.Make, reconnect
	default:
		return "", sentences("blindspot does not keep a default's value, so set the earlier one where it was set before.",
			reconnect, humanize.If(was.Note != "", "Only a superuser can do that."))
	}
}

const reconnect = "The worker must then reconnect."

// undo returns a fix that reverses the recent changes that explain a fault, if there are any.
func (s situation) undo(explains func(Change) bool) []event.Fix {
	changes := s.toUndo(explains)
	if len(changes) == 0 {
		return nil
	}
	withoutSQL := pick(changes, func(i int) bool { return changes[i].Undo == "" })
	if slices.ContainsFunc(withoutSQL, turnsRowSecurityOn) && !pg.Recursive(s.fault.Err) {
		return nil // turning it off again would open the table to everyone
	}

	var summaries, statements, notes []string
	for _, change := range changes {
		summaries, statements = append(summaries, lowerFirst(change.Summary)), append(statements, change.Undo)
	}
	for _, change := range orElse(withoutSQL, changes) {
		note := cmp.Or(change.Note, humanize.If(change.Undo == "", "The change event shows what it was. No SQL is given, because that can affect other roles."))
		if !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	if len(withoutSQL) > 0 {
		return []event.Fix{{Summary: sentences("Undo the change, if it was not meant to reach the worker: "+humanize.List(summaries)+".", sentences(notes...))}}
	}
	return []event.Fix{{Summary: sentences("Undo the change: "+humanize.List(summaries)+".", sentences(notes...)), SQL: script(statements)}}
}

func turnsRowSecurityOn(c Change) bool { return c.Kind == event.KindRowSecurity && c.Before == "off" }

// toUndo picks from the recent changes, in the order in which they must be undone.
func (s situation) toUndo(explains func(Change) bool) []Change {
	var changes []Change
	for i, change := range slices.Backward(s.recent) {
		// One thing may have changed several times. All from the first harmful change on are undone.
		isSame := func(other Change) bool { return other.subject() == change.subject() }
		same := pick(s.recent, func(j int) bool { return isSame(s.recent[j]) })
		first, last := same[0], same[len(same)-1]
		backAgain := len(same) > 1 && first.Before == last.After && first.BeforeHash == last.AfterHash
		harmful := slices.ContainsFunc(s.recent[:i+1], func(c Change) bool { return isSame(c) && c.Narrows && explains(c) })
		if harmful && !backAgain {
			changes = append(changes, change)
		}
	}
	// A table can only be given to an owner who has rights on its schema.
	ofSchema := func(i int) bool {
		return changes[i].Kind == event.KindOwner && strings.HasPrefix(changes[i].Object, schemaPrefix)
	}
	return append(pick(changes, ofSchema), pick(changes, func(i int) bool { return !ofSchema(i) })...)
}

// subject identifies the thing that changed.
func (c Change) subject() [3]string {
	return [3]string{string(c.Kind), c.Object, c.attribute() + humanize.If(c.changesSecurityMode(), securityAspect)}
}

// attribute returns the role attribute that changed, or "" for any other change.
func (c Change) attribute() string {
	return humanize.If(c.Kind == event.KindRoleAttribute, strings.TrimPrefix(c.Before, "NO"))
}

// changesWhoTheWorkerIs reports whether a change can take away both privileges and policies.
func changesWhoTheWorkerIs(c Change) bool {
	return c.Kind == event.KindOwner || c.Kind == event.KindMembership || c.setting() == "role" || c.changesSecurityMode() ||
		c.attribute() == "SUPERUSER" || c.attribute() == "INHERIT"
}

func (c Change) changesSecurityMode() bool {
	return c.Kind == event.KindFunction && (c.After == securityDefiner || c.After == securityInvoker)
}

// explainsFilter reports whether a change can be why the culprit hides jobs.
func (s situation) explainsFilter(change Change, c culprit, inputs rules.Inputs) bool {
	switch change.Kind {
	case event.KindPolicy:
		return s.policyExplains(change, c)
	case event.KindRowSecurity:
		return change.Object == c.relation.Name || s.filters(change.Object)
	case event.KindFunction:
		return s.ClaimFunction != nil && s.ClaimFunction.Signature == change.Object || slices.ContainsFunc(inputs.Functions, func(f rules.Function) bool { return f.Signature == change.Object })
	case event.KindView:
		return true
	default:
		return changesWhoTheWorkerIs(change) || change.attribute() == "BYPASSRLS" || slices.Contains(inputs.Settings, change.setting()) ||
			change.setting() == "search_path" && len(inputs.Functions) > 0
	}
}

func (s situation) policyExplains(change Change, c culprit) bool {
	if !strings.HasSuffix(change.Object, " on "+c.relation.Name) {
		return slices.ContainsFunc(s.Relations, func(rel rules.Relation) bool {
			return strings.HasSuffix(change.Object, " on "+rel.Name) && s.filters(rel.Name)
		})
	}
	blamed := slices.ContainsFunc(slices.Concat(c.policies, c.alsoRejecting), func(p rules.Policy) bool {
		return policyObject(c.relation, p) == change.Object
	})
	wasPermissive := change.Before != "" && !strings.HasPrefix(change.Before, restrictivePrefix)
	return blamed || wasPermissive && (c.code != event.RestrictivePolicy || len(c.alsoClosed) > 0)
}

// filters reports whether the policies of a table that the worker's poll reads can hide rows from it.
func (s situation) filters(table string) bool {
	return slices.ContainsFunc(s.Used(rules.OnPath, rules.InPending, rules.InPolicy), func(rel *rules.Relation) bool {
		return rel.Name == table && !rel.PolicySet(event.Select).Open()
	})
}
