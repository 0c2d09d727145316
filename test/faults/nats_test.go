//go:build faults && linux

package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// takeover is the longest that a standby may take to carry on.
const takeover = 10 * time.Second

// unstoredIncident has an instance see a whole incident that NATS cannot take. That
// may not be the first: a full disk still has room in a file's last page.
func (r *rig) unstoredIncident(c *instance) {
	r.await("an incident to wait, and /healthz to show that", func() bool {
		var undo func()
		r.awaitObserved(c, jobs, event.Opened, func() { undo = r.lockOut(jobs, hideAll) })
		r.awaitObserved(c, jobs, event.Resolved, undo)
		m := c.metrics()
		return m["blindspot_unstored_events"] >= 4 && m["blindspot_healthy"] == 0 // two changes and two states
	})
}

func (r *rig) hasGap(queue string, during time.Time) bool {
	return slices.ContainsFunc(r.store.states(queue), func(e event.Event) bool {
		return e.State.Gap != nil && e.State.Gap.From.Before(during) && e.State.Gap.To.After(during)
	})
}

func TestIncidentsAndAKillWhileNATSIsDown(t *testing.T) {
	r := start(t, layout{brokers: 1})
	c, heal := r.instances[0], r.killNATS()
	r.unstoredIncident(c)
	restart := c.kill()
	dead := time.Now()
	restart()
	r.unstoredIncident(c)
	heal()
	r.audit()
	if !r.hasGap(jobs, dead) {
		t.Error("the time for which the detector was dead is in no gap")
	}
}

func TestNATSDiskFull(t *testing.T) {
	r := start(t, layout{brokers: 1, smallDisks: true})
	c, heal := r.instances[0], r.fillNATSDisk()
	r.unstoredIncident(c)
	c.kill()()
	heal()
	r.audit()
}

func TestEmbeddedNATSDiskFull(t *testing.T) {
	r := start(t, layout{smallDisks: true})
	heal := r.instances[0].fillDisk()
	r.unstoredIncident(r.instances[0])
	heal()
	r.audit()
}

func TestStartWhileNATSIsDown(t *testing.T) {
	r := prepare(t, layout{brokers: 1})
	heal := r.killNATS()
	r.instances[0].start()
	r.unstoredIncident(r.instances[0])
	heal()
	r.audit()
}

func TestAStandbyCarriesOnTheIncident(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*instance) func(){
		"killed": (*instance).kill, "frozen": (*instance).freeze, "cut off": (*instance).cutOffFromNATS,
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, layout{brokers: 1, instances: 3})
			old := r.leader(jobs)
			var heal func()
			r.incident(jobs, func() {
				open := r.store.last(jobs)
				within(t, takeover, "the takeover", func() {
					heal = fault(old)
					r.await("a standby to store a state", func() bool {
						return slices.ContainsFunc(r.store.states(jobs), func(e event.Event) bool { return e.State.Seq > open.Seq && e.State.Gap != nil })
					})
				})
				if now := r.store.last(jobs); now.Incident != open.Incident || !now.Open() {
					t.Errorf("incident %s became %s, %s", open.Incident, now.Incident, now.Phase)
				}
			})

			// The old leader comes back believing that the incident is open.
			stored := len(r.store.states(jobs))
			heal()
			r.audit()
			if stale := r.store.states(jobs)[stored:]; len(stale) > 0 {
				r.reject(stale[0], "stored after the old leader came back")
			}
		})
	}
}

func TestSeveralNotifiersPostOneThread(t *testing.T) {
	r := prepare(t, layout{brokers: 1})
	r.instances[0].args = []string{"--only", "detector"}
	r.instances[0].start()
	var notifiers []*instance
	for range 3 {
		n := r.configure()
		n.args = []string{"--only", "notifier"}
		n.start()
		notifiers = append(notifiers, n)
	}
	strike := func(fault func(*instance) func()) (heal func()) {
		r.await("a notifier to lead", func() bool { return slices.ContainsFunc(notifiers, (*instance).leadsSlack) })
		i := slices.IndexFunc(notifiers, (*instance).leadsSlack)
		leader := notifiers[i]
		notifiers = slices.Delete(notifiers, i, i+1)
		return fault(leader)
	}

	var heals []func()
	for _, fault := range []func(*instance) func(){(*instance).kill, (*instance).freeze} {
		r.incident(jobs, func() {
			r.checkSlack(jobs)
			heals = append(heals, strike(fault))
		})
		r.checkSlack(jobs)
	}
	all(heals...)()
	r.incident(jobs, nothing)
	r.audit()
	messages := r.slack.Messages()
	for _, reply := range messages[1:] {
		if reply.ThreadTS != messages[0].TS {
			t.Errorf("outside the one thread: %s", reply.Text)
		}
	}
}

func TestAClusterLosesItsLeader(t *testing.T) {
	r := start(t, layout{brokers: 3, instances: 2})
	for range 3 {
		var heal func()
		r.incident(jobs, func() { heal = r.store.leader().kill() })
		r.checkSlack(jobs)
		heal()
		r.awaitRecovery()
	}
	r.audit()
	if replicas := r.store.stream.CachedInfo().Config.Replicas; replicas != 3 {
		t.Errorf("the stream has %d replicas", replicas)
	}
}

func TestInstancesKeepTheirRolesWhileNATSIsDown(t *testing.T) {
	r := start(t, layout{brokers: 1, instances: 2})
	leader, heal := r.leader(jobs), r.killNATS()
	r.unstoredIncident(leader)
	time.Sleep(takeover)
	heal()
	r.audit()
	if r.leader(jobs) != leader || !slices.Contains(r.toldSlack(jobs), "blind") {
		t.Error("the leader did not keep its queue and its incident")
	}
}

func TestWhatAStandbySawAloneBecomesAGap(t *testing.T) {
	r := start(t, layout{brokers: 1, instances: 2})
	leader, standby := r.leader(jobs), r.instances[0]
	if standby == leader {
		standby = r.instances[1]
	}
	healNATS, healLeader := r.killNATS(), leader.kill()
	standby.kill()() // it starts while NATS is down, so it watches every queue
	r.unstoredIncident(standby)
	alone := time.Now()
	healNATS()
	r.await("a gap over that time", func() bool { return r.hasGap(jobs, alone) })
	healLeader()
	r.audit()
	if told := r.toldSlack(jobs); standby.droppedEvents() == 0 || len(told) > 0 {
		t.Errorf("it dropped %d events, and Slack was told %q", standby.droppedEvents(), told)
	}
}
