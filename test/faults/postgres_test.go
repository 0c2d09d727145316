//go:build faults && linux

package faults

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// recovery is the longest that blindspot may take to see a repaired database: a
// connect and a probe that were under way when it healed, and a rest.
const recovery = 20 * time.Second

// awaitUnknown waits for an incident that says why blindspot cannot tell.
func (r *rig) awaitUnknown(queue string, why event.Code) {
	r.t.Helper()
	if cause := r.awaitState(queue, event.Unknown).Cause; cause.Code != why {
		r.t.Errorf("%s is unknown for %s (%s), want %s", queue, cause.Code, cause.Summary, why)
	}
}

// promptIncidents has a healthy queue catch lockouts as quickly as ever.
func (r *rig) promptIncidents() {
	r.t.Helper()
	for range 3 {
		r.awaitState(jobs, event.Working)
		undo := r.lockOut(jobs, hideAll)
		within(r.t, probeTimeout, "catching a lockout", func() { r.awaitState(jobs, event.Blind) })
		undo()
	}
}

func (r *rig) checkUndisturbed(queue string) {
	r.t.Helper()
	for _, e := range r.store.states(queue) {
		if e.State.State != event.Working {
			r.reject(e, "nothing was done to this queue")
		}
	}
}

func TestPostgresFails(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*database) func(){
		"restarted": (*database).restart, "crashed": (*database).crash, "failed over": (*database).failOver,
		"out of connections": (*database).exhaustConnections, "link half open": (*database).halfOpen,
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, layout{})
			r.incident(jobs, func() {
				open := r.store.last(jobs).Incident
				heal := fault(r.db)
				r.awaitUnknown(control, event.Unreachable)
				r.awaitUnknown(jobs, event.Unreachable)
				heal()
				within(t, recovery, "the recovery", r.awaitRecovery)
				if now := r.awaitState(jobs, event.Blind).Incident; now != open {
					t.Errorf("incident %s became %s", open, now)
				}
			})
			r.audit()
		})
	}
}

func TestFailoverByAMultiHostURL(t *testing.T) {
	r := start(t, layout{route: byMultiHost})
	promote := r.db.losePrimary(r.standby)
	r.awaitUnknown(control, event.Unreachable)
	promote()
	r.incident(jobs, nothing)
	r.audit()
}

func TestBackendsTerminated(t *testing.T) {
	r := start(t, layout{})
	heal := r.terminateBackends()
	for range 3 {
		r.incident(jobs, nothing)
	}
	heal()
	r.audit()
}

func TestStartWhileADatabaseIsDown(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*database) func(){"refusing": (*database).crash, "silent": (*database).halfOpen} {
		t.Run(name, func(t *testing.T) {
			r := prepare(t, layout{elsewhere: []string{sick}})
			heal := fault(r.far)
			r.instances[0].start()
			r.promptIncidents()
			r.awaitUnknown(sick, event.Unreachable)
			heal()
			r.incident(sick, nothing)
			r.audit()
			r.checkUndisturbed(control)
		})
	}
}

// manySick are more queues than a login has connections.
func manySick() (queues []string) {
	for i := range 12 {
		queues = append(queues, fmt.Sprint(sick, i))
	}
	return queues
}

func TestSickQueuesDelayNoOther(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*database, string) func(){
		"exclusive lock": (*database).lock, "sleeping policy": (*database).sleepingPolicy,
	} {
		for _, queues := range [][]string{{sick}, manySick()} {
			t.Run(fmt.Sprintf("%s on %d", name, len(queues)), func(t *testing.T) {
				r := start(t, layout{queues: queues})
				var heals []func()
				for _, queue := range queues {
					heals = append(heals, fault(r.db, queue))
				}
				// Many at once share the connections with the others, until each has failed once.
				if len(queues) == 1 {
					r.promptIncidents()
				}
				for _, queue := range queues {
					r.awaitUnknown(queue, event.QueryFailed)
				}
				// A slow migration of its own must not put a healthy queue in line behind the sick.
				unlock := r.db.lock(jobs)
				time.Sleep(2 * interval)
				unlock()
				r.promptIncidents()
				all(heals...)()
				r.audit()
				r.checkUndisturbed(control)
			})
		}
	}
}

// After one slow probe the queue counts as large, and hidden jobs are confirmed by
// key. The application takes each new one before that, so only a sweep can tell.
func TestALockoutAfterASlowProbe(t *testing.T) {
	r := start(t, layout{})
	for range 4 {
		r.db.slowPolicy(jobs, 300*time.Millisecond) // until the lockout replaces it
		r.midProbe()
		r.awaitRecovery()
		within(t, recovery, "the incident", func() { r.incident(jobs, nothing) })
	}
	r.audit()
}

func TestASickDatabaseDelaysNoOther(t *testing.T) {
	r := start(t, layout{elsewhere: manySick()})
	heal := r.far.halfOpen()
	r.promptIncidents()
	within(t, 30*time.Second, "calling all its queues unknown", func() {
		r.await("unknown", func() bool {
			return !slices.ContainsFunc(r.far.queues, func(queue string) bool { return r.store.last(queue).State != event.Unknown })
		})
	})
	heal()
	within(t, recovery, "the recovery", r.awaitRecovery)
	r.audit()
	r.checkUndisturbed(control)
}
