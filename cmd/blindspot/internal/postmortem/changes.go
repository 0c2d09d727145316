package postmortem

import (
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

func differences(record history.Record) []event.RecentChange {
	var changes []event.RecentChange
	for _, difference := range record.Change.Changes {
		changes = append(changes, event.RecentChange{Difference: difference, Time: record.Time})
	}
	return changes
}

// changesBefore blames only the changes that the detector named in a cause, up
// to the incident's worst state. Others are shown as no more than earlier.
func (r *report) changesBefore() changeSection {
	var named, earlier []event.RecentChange
	for _, record := range r.Records {
		if record.Change != nil {
			earlier = append(earlier, differences(record)...)
			continue
		}
		for _, change := range history.NamedChanges(record.State) {
			if !slices.ContainsFunc(named, func(c event.RecentChange) bool { return c.Difference == change.Difference }) {
				named = append(named, change)
			}
		}
		if record.ID == r.worst.ID {
			break
		}
	}
	if r.opening == nil {
		// What is left of the record may well begin after attempts at a mend.
		late := func(c event.RecentChange) bool { return c.Time.After(r.OpenedAt.Add(sameLook)) }
		named, earlier = slices.DeleteFunc(named, late), slices.DeleteFunc(earlier, late)
	}
	switch {
	case len(named) == 1:
		return changeSection{Heading: "The change that caused it", Changes: named}
	case len(named) > 1:
		return changeSection{Heading: "The changes that led to it", Changes: named}
	case len(earlier) > 0:
		return changeSection{"What changed before it", "These changes came before the fault. The events do not show that they caused it.", earlier}
	default:
		return changeSection{Heading: "What changed before it", Intro: "No change to a policy, grant or role is recorded before the fault."}
	}
}

// mend credits the changes after which the canary never failed again.
func (r *report) mend() changeSection {
	section := changeSection{Heading: "What mended it"}
	switch {
	case r.Open:
		section.Intro = "Nothing yet: no recovery is recorded."
		return section
	case r.Removed:
		section.Intro = "Nothing that blindspot saw: the queue was taken out of the config, and the fault may still be there."
		return section
	}
	hiding := r.opening == nil && r.State.Hiding()
	for _, record := range r.Records {
		switch recovering := record.Time.After(r.EndedAt); {
		case record.State != nil:
			hiding = hiding || record.State.State.Hiding()
			if record.State.Open() && record.State.Canary == event.Failed && !recovering {
				section.Changes = nil
			}
		case !hiding || record.Time.Before(r.OpenedAt):
		case recovering && (len(section.Changes) > 0 || record.Time.Sub(r.EndedAt) > sameLook):
		case record.Change.Canary == event.Failed:
			section.Changes = nil
		default:
			section.Changes = append(section.Changes, differences(record)...)
		}
	}
	if len(section.Changes) == 0 {
		section.Intro = "No recorded change explains the recovery. blindspot does not see a deploy, a worker's restart, or edits to rows."
	} else if after := r.EndedAt.Sub(section.Changes[len(section.Changes)-1].Time); after < sameLook {
		section.Intro = "The queue was healthy from the time of this change."
	} else {
		section.Intro = fmt.Sprintf("The queue was healthy from %s after this change.", humanize.Duration(after))
	}
	if r.states[len(r.states)-1].State.Canary == event.Unproven {
		section.Intro += " The canary was unproven at the end, so no job has shown the mend to work."
	}
	return section
}
