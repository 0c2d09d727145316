package migration

import (
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// briefWindow is the longest time within which two things count as appearing together.
const briefWindow = 30 * time.Second

// entry is a row of a history table.
type entry struct {
	Name    string
	Applied bool
	XID     xid
	Command uint32 // its place within the transaction
	tool    *tool
}

// catalogRow says who last wrote a row of PostgreSQL's catalog.
type catalogRow struct {
	Catalog, Object string
	XID             xid
	// Command is nil unless the row holds only one definition. Other rows are
	// also written by unrelated statements, such as ADD COLUMN or GRANT.
	Command *uint32
}

// evidence is what the database shows of who made some changes.
type evidence struct {
	since   *snapshot // nil if there is none
	brief   bool      // since is recent
	catalog []catalogRow
	entries []entry // in the order in which they were written
}

var catalogOf = map[event.Kind][]string{
	event.KindPolicy:      {"pg_policy"},
	event.KindView:        {"pg_rewrite", "pg_class"}, // the query, and the options
	event.KindRowSecurity: {"pg_class"},
	event.KindOwner:       {"pg_class"},
	event.KindGrant:       {"pg_class", "pg_proc"},
	event.KindFunction:    {"pg_proc"},
	event.KindMembership:  {"pg_auth_members"},
}

// rowOf returns the catalog row that a change wrote, or nil if it left none that
// can be told from an old one. A policy reads differently once a column is renamed,
// for example, although its row is untouched.
func (e evidence) rowOf(change event.Difference) *catalogRow {
	for _, catalog := range catalogOf[change.Kind] {
		for _, row := range e.catalog {
			same := row.Object == change.Object || change.Kind == event.KindGrant && strings.HasSuffix(change.Object, " on "+row.Object)
			if row.Catalog != catalog || !same {
				continue
			}
			if e.since != nil && e.since.precedes(row.XID) || e.since == nil && change.Kind == event.KindPolicy && change.Before == "" {
				return &row
			}
		}
	}
	return nil
}

// oldestOfInterest returns the first transaction whose entries could be named, if any could.
func (e evidence) oldestOfInterest(changes []event.Difference) (oldest xid, ok bool) {
	if e.brief {
		return e.since.xmin, true
	}
	for _, change := range changes {
		if row := e.rowOf(change); row != nil && row.Command != nil && (!ok || row.XID.compare(oldest) < 0) {
			oldest, ok = row.XID, true
		}
	}
	return oldest, ok
}

// migrationOf returns the zero value unless one migration stands out.
func (e evidence) migrationOf(change event.Difference) event.Migration {
	row := e.rowOf(change)
	if row != nil && row.Command != nil {
		if together := where(e.entries, func(m entry) bool { return m.XID == row.XID }); len(together) > 0 {
			return only(firstAfter(together, *row.Command), true)
		}
	}
	if !e.brief {
		return event.Migration{}
	}
	recent := where(e.entries, func(m entry) bool { return e.since.precedes(m.XID) })
	switch {
	case row == nil:
		return only(recent, false)
	case row.Command == nil:
		// Of several migrations, the last to write the row need not have made the change.
		if len(recent) != 1 || recent[0].tool.OwnTransaction && recent[0].XID.compare(row.XID) < 0 {
			return event.Migration{}
		}
		return only(recent, recent[0].XID == row.XID)
	}

	// The migration was recorded afterwards in a transaction of its own, or else made
	// the change in a subtransaction, whose ID is higher than its parent's.
	later := where(recent, func(m entry) bool { return m.XID.compare(row.XID) > 0 })
	if len(later) > 0 {
		later = where(later, func(m entry) bool { return m.XID == later[0].XID })
	}
	earlier := where(recent, func(m entry) bool {
		return m.XID.compare(row.XID) < 0 && (!m.Applied || !m.tool.OwnTransaction && m.Command > *row.Command)
	})
	return only(slices.Concat(earlier, later), false)
}

// firstAfter picks from one transaction's entries those that can have issued a command.
func firstAfter(entries []entry, command uint32) []entry {
	if len(entries) == 1 {
		return entries
	}
	after := where(entries, func(m entry) bool { return m.Command > command })
	return where(after, func(m entry) bool { return m.Command == after[0].Command })
}

// only returns the one candidate, unless there are several or it did not succeed.
func only(candidates []entry, exact bool) event.Migration {
	if len(candidates) != 1 || !candidates[0].Applied {
		return event.Migration{}
	}
	return event.Migration{Name: candidates[0].Name, Exact: exact, Target: candidates[0].tool.Target}
}

func where(entries []entry, keep func(entry) bool) []entry {
	return slices.DeleteFunc(slices.Clone(entries), func(m entry) bool { return !keep(m) })
}
