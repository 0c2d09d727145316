package detector

import (
	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/event"
)

// updateSources works out what is available for observing the queue's real worker.
func (m *monitor) updateSources() {
	installed, statistics, own := m.database.installed.Load(), m.database.statistics.Load(), m.known.Load()
	if installed == nil || statistics == nil || own == nil {
		return
	}
	sources := checker.Sources{Statistics: *statistics}
	sources.Trigger, _ = installed.Observes(m.queue)
	for _, other := range m.database.monitors {
		if theirs := other.known.Load(); other != m && theirs != nil && theirs.table == own.table {
			sources.Neighbours = append(sources.Neighbours, theirs.worker)
		}
	}
	m.available.Store(&sources)
}

// sources returns what is available now. Without the listener, asking the trigger is useless.
func (m *monitor) sources() checker.Sources {
	if m.available.Load() == nil {
		m.updateSources()
	}
	var sources checker.Sources
	if available := m.available.Load(); available != nil {
		sources = *available
	}
	sources.Trigger = sources.Trigger && m.database.hearing.Load()
	return sources
}

// describeSources says which sources are in use, and what would enable the others.
func (m *monitor) describeSources() []event.WorkerSource {
	installed, statistics, own := m.database.installed.Load(), m.database.statistics.Load(), m.known.Load()
	if installed == nil || statistics == nil || own == nil {
		return nil
	}
	trigger := event.WorkerSource{Name: event.PollTrigger}
	switch trigger.InUse, trigger.Enable = installed.Observes(m.queue); {
	case !trigger.InUse:
	case own.locateGrant != "":
		trigger.InUse, trigger.Enable = false, "run `"+own.locateGrant+"`"
	case !m.database.hearing.Load():
		trigger.InUse, trigger.Enable = false, "fix the listener, whose notices do not arrive"
	}
	statements := event.WorkerSource{Name: event.StatStatements, InUse: statistics.Schema != "", Enable: statistics.Enable}
	if !m.queue.Observe {
		statements.InUse, statements.Enable = false, "remove `observe: false`"
	}
	return []event.WorkerSource{trigger, statements, {Name: event.StatActivity, InUse: true}}
}
