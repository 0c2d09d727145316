package detector

import (
	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/event"
)

// sources returns what is available for observing the queue's real worker.
func (m *monitor) sources() checker.Sources {
	sources := checker.Sources{Neighbours: m.neighbours, Trigger: m.hasPollTrigger.Load() && m.database.hearing.Load()}
	if statistics := m.database.statistics.Load(); statistics != nil {
		sources.Statistics = *statistics
	}
	return sources
}

func (m *monitor) neighbours() []checker.Worker {
	var workers []checker.Worker
	own := m.known.Load()
	for _, other := range m.database.monitors {
		if theirs := other.known.Load(); other != m && own != nil && theirs != nil && theirs.table == own.table {
			workers = append(workers, theirs.worker)
		}
	}
	return workers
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
