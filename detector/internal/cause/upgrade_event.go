package cause

import "github.com/blindspot-pg/blindspot/event"

// MaskEvent masks, in place, an event that format 1 stored, as Upgrade does a checkpoint. It leaves any other alone.
func MaskEvent(e event.Event) {
	if e.Masked {
		return
	}
	if e.Change != nil {
		for i := range e.Change.Changes {
			maskDifference(&e.Change.Changes[i])
		}
	}
	if e.State != nil && e.State.Cause != nil {
		upgradeCause(e.State.Cause)
	}
}
