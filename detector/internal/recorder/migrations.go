package recorder

import (
	"slices"

	"github.com/blindspot-pg/blindspot/event"
)

// NameMigrations has name fill in the migrations of the changes that NoteRules has
// just found. It does not call name if there are none.
func (r *Recorder) NameMigrations(name func([]event.Difference)) {
	if len(r.events) == 0 || r.events[len(r.events)-1].Change == nil {
		return
	}
	e := r.events[len(r.events)-1]
	changes := e.Change.Changes
	unnamed := slices.Clone(changes)
	name(changes)
	for i, recent := range r.checkpoint.Recent {
		if j := slices.Index(unnamed, recent.Difference); j >= 0 && recent.Time.Equal(e.Time) {
			r.checkpoint.Recent[i].Migration = changes[j].Migration
		}
	}

	common := changes[0].Migration
	for _, change := range changes {
		if change.Migration.Name != common.Name {
			return
		}
		common.Exact = common.Exact && change.Migration.Exact
	}
	e.Change.Migration = common
}
