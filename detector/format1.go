package detector

import (
	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/event"
)

// MaskEvent takes possible secrets, and fixes that give too much, out of an event that format 1 stored.
func MaskEvent(e event.Event) { cause.MaskEvent(e) }
