//go:build faults && linux

package faults

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
)

// sick is the queue whose table is locked, slowed, altered and dropped.
const sick = "sick"

var (
	flipped = []string{jobs, "mail", "video"}
	layouts = []struct {
		name string
		layout
	}{
		{"embedded", layout{}},
		{"outside", layout{brokers: 1}},
		{"cluster", layout{brokers: 3, instances: 2}},
	}
)

// part is a set of things that a fault has to itself while it lasts.
type part uint

const (
	process part = 1 << iota
	natsServer
	natsLink
	postgres
	postgresLink
	receiver
)

type fault struct {
	name   string
	takes  part
	inject func() (heal func())
}

// catalogue lists the faults that can befall a rig. Those of a process befall c.
func (r *rig) catalogue(c *instance, random *rand.Rand) []fault {
	onSick := func(inject func(string) func()) func() func() { return func() func() { return inject(sick) } }
	queue, junk := pick(random, flipped), pick(random, malformed)
	store := natsServer
	if r.brokers == nil {
		store = process
	}
	faults := []fault{
		{"blindspot killed", process, c.kill},
		{"blindspot stopped", process, c.stop},
		{"blindspot reloaded", process, c.reload},
		{"blindspot frozen", process, c.freeze},
		{"blindspot's disk full", process, c.fillDisk},
		{"PostgreSQL restarted", postgres, r.db.restart},
		{"PostgreSQL crashed", postgres, r.db.crash},
		{"PostgreSQL failed over", postgres, r.db.failOver},
		{"PostgreSQL out of connections", postgres, r.db.exhaustConnections},
		{"backends terminated", postgres, r.terminateBackends},
		{"PostgreSQL's link half open", postgresLink, r.db.halfOpen},
		{"table locked", postgres, onSick(r.db.lock)},
		{"policy sleeps", postgres, onSick(r.db.sleepingPolicy)},
		{"column renamed", postgres | process, onSick(r.db.renameColumn)},
		{"column dropped", postgres | process, onSick(r.db.dropColumn)},
		{"table dropped", postgres | process | postgresLink, onSick(r.dropTable)},
		{"flood of notices", postgres, func() func() { return r.flood(insertNotice, 100) }},
		{"flood of misses", postgres, func() func() { return r.flood(staleMiss, 100) }},
		{"malformed event", store, func() func() { r.store.addJunk("blindspot.state."+queue, junk); return nothing }},
		{"Slack refuses a channel", receiver, func() func() {
			return r.breakSlack(slackfake.Fault{Channel: "#" + queue, Error: "not_in_channel"})
		}},
	}
	for _, name := range slices.Sorted(maps.Keys(slackFaults)) {
		faults = append(faults, fault{"Slack: " + name, receiver, func() func() { return r.breakSlack(slackFaults[name]) }})
	}
	for _, name := range slices.Sorted(maps.Keys(receiverFaults)) {
		faults = append(faults, fault{"PagerDuty and the webhook: " + name, receiver, func() func() { return r.breakPagerAndWebhook(receiverFaults[name]) }})
	}
	if r.brokers != nil {
		faults = append(faults,
			fault{"NATS killed", natsServer, r.killNATS},
			fault{"NATS's leader killed", natsServer, func() func() { return r.store.leader().kill() }},
			fault{"NATS's leader frozen", natsServer, func() func() { return freeze(r, r.store.leader().Process) }},
			fault{"NATS's disk full", natsServer, r.fillNATSDisk},
			fault{"NATS's link half open", natsLink, c.cutOffFromNATS})
	}
	return faults
}

// round lets up to most faults overlap, heals them in any order, and returns how many there were.
func (r *rig) round(random *rand.Rand, most int, spared part) int {
	var heals []func()
	taken := spared
	for range min(most, 1+random.IntN(4)) {
		free := slices.DeleteFunc(r.catalogue(pick(random, r.instances), random), func(f fault) bool { return f.takes&taken != 0 })
		if len(free) == 0 {
			break
		}
		// A part is drawn first, so that PostgreSQL's many faults do not crowd out the others.
		which := part(1) << random.IntN(6)
		if own := slices.DeleteFunc(slices.Clone(free), func(f fault) bool { return f.takes&which == 0 }); len(own) > 0 && which&(natsLink|postgresLink) == 0 {
			free = own
		}
		f := pick(random, free)
		r.note("%s", f.name)
		heal := f.inject()
		taken, heals = taken|f.takes, append(heals, all(heal, func() { r.note("healed: %s", f.name) }))
		time.Sleep(between(random, 0, time.Second))
	}
	// Some outlast every time limit and lease.
	time.Sleep(pick(random, []time.Duration{0, time.Second, 2 * time.Second, 4 * time.Second, 9 * time.Second}))
	for _, i := range random.Perm(len(heals)) {
		heals[i]()
		time.Sleep(between(random, 0, time.Second))
	}
	return len(heals)
}

func TestRandomFaults(t *testing.T) {
	t.Parallel()
	for i, l := range layouts {
		t.Run(l.name, func(t *testing.T) {
			l.queues = []string{"mail", "video", sick}
			r, random := start(t, l.layout), rand.New(rand.NewPCG(*seed, uint64(i)))
			stopFlipping := r.flipAll(random, flipped...)
			share := (*faultCount + i) / len(layouts)
			var recoveries []time.Duration
			for left := share; left > 0; {
				left -= r.round(random, left, 0)
				// Otherwise the next faults meet blindspot while it recovers.
				if random.IntN(3) == 0 || left == 0 {
					healed := time.Now()
					r.awaitRecovery()
					recoveries = append(recoveries, time.Since(healed).Round(100*time.Millisecond))
				}
			}
			stopFlipping()
			r.audit()
			slices.Sort(recoveries)
			t.Logf("seed %d, %d faults; recovery took %s in the median and %s at most", *seed, share, recoveries[len(recoveries)/2], slices.Max(recoveries))
		})
	}
}
