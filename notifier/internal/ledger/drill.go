package ledger

import "strings"

// DrillQueue returns the nth name under which a drill can be published. It
// carries the name of the queue whose channel, mention and runbook to use, if any.
func DrillQueue(like string, n int) string {
	name := "drill" + strings.Repeat("_", n)
	if like != "" {
		name += "-" + like
	}
	return name
}

func drilled(drillQueue string) string {
	_, like, _ := strings.Cut(drillQueue, "-")
	return like
}

// Told reports whether Slack has an incident's opening, and whether its end too.
func (l *Ledger) Told(incident string) (opening, end bool) {
	for _, s := range l.Stories {
		if s.Incident == incident && s.Opening == nil {
			thread := l.Threads[s.Thread]
			return true, !s.open() && s.waiting() == 0 && (thread == nil || !l.stale(thread))
		}
	}
	return false, false
}
