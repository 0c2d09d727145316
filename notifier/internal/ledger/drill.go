package ledger

import (
	"strings"
	"time"
)

// DrillQueue returns the nth name under which a drill can be published. The name
// ends in that of the queue whose alert settings the drill uses, if there is one.
func DrillQueue(like string, n int) string {
	name := "drill" + strings.Repeat("_", n)
	if like != "" {
		name += "-" + like
	}
	return name
}

// SettingsQueue returns the name of the queue whose alert settings apply to the alert.
func (a *Alert) SettingsQueue() string {
	if !a.Now.Drill {
		return a.Queue
	}
	_, like, _ := strings.Cut(a.Queue, "-")
	return like
}

// Progress reports whether the receiver has an incident's opening, and whether it has its end too.
func (l *Ledger) Progress(incident string) (opened, ended bool) {
	for _, a := range l.Alerts {
		if a.Incident == incident && a.Opening == nil {
			return true, !a.Open() && a.waiting() == 0 && !l.Tracker.Place(a).Stale
		}
	}
	return false, false
}

// endAbandoned ends a drill whose command died halfway, and reports whether it did.
func (l *Ledger) endAbandoned(a *Alert, now time.Time) bool {
	if !a.Now.Drill || !a.Open() || l.States == nil || now.Sub(a.Now.Opened) <= drillLife {
		return false
	}
	a.Now.Event = EventRef{}
	l.close(a, a.Key+"/end", now, now)
	return true
}
