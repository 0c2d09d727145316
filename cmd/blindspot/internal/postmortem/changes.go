package postmortem

import (
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// sameProbe is how far apart a verdict and a change may be stamped when one probe found both.
const sameProbe = 5 * time.Second

type changeSection struct {
	Heading string
	Intro   string
	Changes []event.RecentChange
}

func differences(record history.Record) []event.RecentChange {
	var changes []event.RecentChange
	for _, difference := range record.Change.Changes {
		changes = append(changes, event.RecentChange{Difference: difference, Time: record.Time})
	}
	return changes
}

// addNew appends those of more that changes does not hold yet.
func addNew(changes, more []event.RecentChange) []event.RecentChange {
	for _, change := range more {
		if !slices.ContainsFunc(changes, func(c event.RecentChange) bool { return c.Difference == change.Difference }) {
			changes = append(changes, change)
		}
	}
	return changes
}

// changesBefore lists the changes up to the incident's worst state. It blames only
// those that a cause names. A stall's cause names recent changes without blaming them.
func (r *report) changesBefore() changeSection {
	var blamed, earlier []event.RecentChange
	for _, record := range r.Records {
		switch {
		case record.Change != nil:
			earlier = append(earlier, differences(record)...)
		case record.State.State == event.Stalled:
			earlier = addNew(earlier, history.NamedChanges(record.State))
		default:
			blamed = addNew(blamed, history.NamedChanges(record.State))
		}
		if record.ID == r.worst.ID {
			break
		}
	}
	if r.opening == nil {
		// The remaining events may begin after attempts at a fix.
		late := func(c event.RecentChange) bool { return c.Time.After(r.OpenedAt.Add(sameProbe)) }
		blamed, earlier = slices.DeleteFunc(blamed, late), slices.DeleteFunc(earlier, late)
	}
	slices.SortStableFunc(earlier, func(a, b event.RecentChange) int { return a.Time.Compare(b.Time) })

	section := changeSection{Heading: "What changed before it"}
	switch {
	case len(blamed) == 1:
		return changeSection{Heading: "The change that caused it", Changes: blamed}
	case len(blamed) > 1:
		return changeSection{Heading: "The changes that led to it", Changes: blamed}
	case len(earlier) > 0:
		section.Intro = fmt.Sprintf("These changes came before the queue was found %s. The events do not show that they caused it.", r.State)
		section.Changes = earlier
	case r.opening == nil:
		section.Intro = "This is not known, because the start of the incident is not among the events."
	default:
		section.Intro = fmt.Sprintf("No change to a policy, grant or role is recorded in the %s before the fault began. Older changes may exist: blindspot replay lists them.",
			humanize.Duration(history.LookBack))
	}
	return section
}

// whatFixedIt lists the changes that the recovery followed.
func (r *report) whatFixedIt() changeSection {
	section := changeSection{Heading: "What fixed it"}
	switch {
	case r.Open:
		section.Intro = "Nothing yet: no recovery is recorded."
		return section
	case r.Removed:
		section.Intro = "Nothing that blindspot saw: the queue was taken out of the config, and the fault may still be there."
		return section
	}

	const unseen = " blindspot does not see a deploy, a worker's restart, or edits to rows."
	changes := r.lastChanges()
	section.Changes = changes
	switch {
	case len(changes) == 0:
		section.Intro = "No recorded change explains the recovery." + unseen
	case !r.State.Hiding(): // the canary was not failing, so its passing proves nothing
		section.Intro = "These changes came before the recovery. The events do not show that they brought it about." + unseen
	case r.EndedAt.Sub(changes[len(changes)-1].Time) < sameProbe:
		section.Intro = "The queue was healthy from the time of this change."
	default:
		section.Intro = fmt.Sprintf("The queue was healthy from %s after this change.", humanize.Duration(r.EndedAt.Sub(changes[len(changes)-1].Time)))
	}
	if r.states[len(r.states)-1].State.Canary == event.Unproven {
		section.Intro += " The canary was unproven at the end, so no job has shown that the fix works."
	}
	return section
}

// lastChanges returns the changes between the worst state, or the canary's last
// failure, and the recovery.
func (r *report) lastChanges() []event.RecentChange {
	var changes []event.RecentChange
	begun := r.opening == nil
	for _, record := range r.Records {
		recovering := record.Time.After(r.EndedAt)
		switch {
		case record.State != nil:
			begun = begun || record.ID == r.worst.ID || record.State.State.Hiding()
			if record.State.Open() && record.State.Canary == event.Failed && !recovering {
				changes = nil
			}
		case !begun || record.Time.Before(r.OpenedAt):
		case recovering && (len(changes) > 0 || record.Time.Sub(r.EndedAt) > sameProbe):
		case record.Change.Canary == event.Failed:
			changes = nil
		default:
			changes = append(changes, differences(record)...)
		}
	}
	return changes
}
