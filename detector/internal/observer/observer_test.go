package observer_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/detector/internal/observer"
	"github.com/blindspot-pg/blindspot/event"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

func init() {
	_ = flag.Set("rapid.checks", "300")
}

const (
	tick         = 250 * time.Millisecond
	second       = 4 // ticks
	stalledAfter = 60 * second
)

var epoch = time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)

// pool is a worker. Times are in ticks.
type pool struct {
	name        string
	sees, takes string // kinds of job, a letter each
	every       int
	from, until int // until is 0 for ever
	// known is true if it can obtain a finished job beside any other, and
	// perTenant if its polls may be for another tenant. doubtful is true if it seems meant for some jobs only.
	known, perTenant, doubtful bool
}

type job struct {
	key  string
	kind rune
}

// world is a queue and its workers, observed as the checker does it.
type world struct {
	*observer.Observer
	pools []pool
	// arrive returns the kinds of the jobs that come at a tick.
	arrive func(tick int) string

	jobs  []job
	asked string
	now   int
}

func newWorld(arrive func(int) string, pools ...pool) *world {
	return &world{Observer: observer.New(stalledAfter * tick), pools: pools, arrive: arrive}
}

func (w *world) time() time.Time { return epoch.Add(time.Duration(w.now) * tick) }

func (w *world) poll(p pool) {
	among := func(kinds string, j job) bool { return slices.Contains([]rune(kinds), j.kind) }
	poll := observer.Poll{Session: observer.Session{Role: p.name}, Count: 1, Outcome: observer.Missed}
	if i := slices.IndexFunc(w.jobs, func(j job) bool { return among(p.takes, j) }); i >= 0 {
		w.jobs, poll.Took = slices.Delete(w.jobs, i, i+1), true
	}
	switch i := slices.IndexFunc(w.jobs, func(j job) bool { return j.key == w.asked }); {
	case w.asked == "":
		return
	case i < 0:
		poll.Outcome = observer.Inconclusive
	case among(p.sees, w.jobs[i]):
		poll.Outcome = observer.Obtained
	case p.perTenant:
		poll.Outcome = observer.OtherTenant
	case p.known:
		poll.Outcome = observer.OtherJobs
	case p.doubtful:
		poll.Outcome = observer.Doubtful
	}
	w.Poll(w.time(), w.asked, poll)
}

// runUntil advances until the state changes from the given one, or a tick is reached. Healthy is "".
func (w *world) runUntil(end int, from event.Status) event.Status {
	for ; w.now < end; w.now++ {
		for i, kind := range w.arrive(w.now) {
			w.jobs = append(w.jobs, job{strconv.Itoa(w.now*10 + i), kind})
		}
		for _, p := range w.pools {
			if w.now >= p.from && (p.until == 0 || w.now < p.until) && (w.now-p.from)%p.every == 0 {
				w.poll(p)
			}
		}
		if w.now%second != 0 {
			continue
		}
		var keys []string
		for _, j := range w.jobs {
			keys = append(keys, j.key)
		}
		w.See(w.time(), keys)
		w.asked = append(w.Candidates(w.time()), "")[0]
		var state event.Status
		if finding := w.Finding(w.time()); finding != nil {
			w.Report(finding)
			state = finding.Status
		}
		if state != from {
			return state
		}
	}
	return from
}

func every(ticks int, kinds string) func(int) string {
	return func(now int) string {
		if now%ticks == 0 {
			return kinds
		}
		return ""
	}
}

func ticks(t *rapid.T, name string, low, high int) int {
	return rapid.IntRange(low, high).Draw(t, name)
}

func TestNoFalseAlarm(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Each kind of job has a pool that keeps up with it, but may be slow or be replaced in a deploy.
		var pools []pool
		gaps := map[rune]int{}
		shape := rapid.SampledFrom([]string{"shared rules", "a pool for each kind", "a worker for each tenant", "an idle pool", "a stray instance"}).Draw(t, "shape")
		for _, kind := range "abc"[:ticks(t, "kinds", 1, 3)] {
			p := pool{name: string(kind), sees: string(kind), takes: string(kind), every: ticks(t, "poll", 1, 45*second)}
			switch shape {
			case "shared rules":
				p.sees = "abcz"
			case "a pool for each kind":
				p.known = true
			case "a worker for each tenant":
				p.perTenant = true
			case "an idle pool":
				p.doubtful = true
				pools = append(pools, pool{name: "idle", doubtful: true, every: ticks(t, "idle poll", 1, 2*second)})
			default:
				p.every = ticks(t, "quick poll", 1, 2*second)
				pools = append(pools, pool{name: "stray", every: ticks(t, "stray poll", 1, 2*second)})
			}
			next := p
			p.until = ticks(t, "deploy", 1, 200*second)
			next.from = p.until + ticks(t, "downtime", 0, 3*second)
			pools, gaps[kind] = append(pools, p, next), 2*p.every+ticks(t, "rarer", 0, 20*second)
		}
		deadLetterAt := -1
		if shape == "shared rules" {
			deadLetterAt = ticks(t, "dead letter", 0, 400*second)
		}
		w := newWorld(func(now int) (kinds string) {
			for _, kind := range "abc" {
				if gaps[kind] > 0 && now%gaps[kind] == 1 {
					kinds += string(kind)
				}
			}
			if now == deadLetterAt {
				kinds += "z"
			}
			return kinds
		}, pools...)
		if state := w.runUntil(240*second, ""); state != "" {
			t.Fatalf("%s after %d s, with %v waiting", state, w.now/second, w.jobs)
		}
	})
}

func TestABlindDeployIsFoundWithinTenSecondsAndEndsWithAGoodPoll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		interval, gap := ticks(t, "poll", 1, 2*second), ticks(t, "jobs", 2*second, 20*second)
		deploy := ticks(t, "deploy", 1, 100*second)
		repair := deploy + 40*second
		w := newWorld(every(gap, "a"),
			pool{name: "w", sees: "a", takes: "a", every: interval, until: deploy},
			pool{name: "w", every: interval, from: deploy, until: repair},
			pool{name: "w", sees: "a", takes: "a", every: interval, from: repair})
		firstJob := deploy + gap - deploy%gap
		if state := w.runUntil(firstJob+10*second, ""); state != event.Blind || w.now < deploy {
			t.Fatalf("%q at tick %d", state, w.now)
		}
		if state := w.runUntil(repair+4*second, event.Blind); state != "" || w.now < repair {
			t.Fatalf("%q at tick %d", state, w.now)
		}
	})
}

func TestSlowerFindings(t *testing.T) {
	pinned := pool{name: "w", sees: "a", takes: "a", every: 1}
	tenant, idle := pinned, pool{name: "w", every: second}
	tenant.perTenant = true
	backlog := func(now int) string { return map[int]string{0: "aaaaaaaaa"}[now] }
	for name, c := range map[string]struct {
		world *world
		want  string
	}{
		"pinned":                           {newWorld(every(3*second, "ab"), pinned), "partial at 60"},
		"pinned to one of its tenants":     {newWorld(every(3*second, "ab"), tenant), "partial at 60"},
		"another tenant is idle":           {newWorld(every(3*second, "b"), tenant), " at 200"},
		"a backlog from before a deploy":   {newWorld(backlog, pool{name: "w", sees: "a", takes: "a", every: second, until: 4 * second}, idle), "blind at 64"},
		"a wrong tenant":                   {newWorld(backlog, pool{name: "w", doubtful: true, every: second}), "blind at 60"},
		"blind beside an idle pool":        {newWorld(backlog, idle, pool{name: "p", doubtful: true, every: 1}), "blind at 6"},
		"one burst of polls":               {newWorld(backlog, pool{name: "w", every: 1, from: 8 * second, until: 9 * second}), " at 200"},
		"it can obtain a job that waits":   {newWorld(func(now int) string { return map[int]string{0: "a", 20: "b"}[now] }, pool{name: "w", sees: "a", every: 1}), "partial at 65"},
		"a slow worker beside a stray one": {newWorld(every(second, "a"), pool{name: "g", sees: "a", takes: "a", every: 5 * second}, idle), " at 200"},
	} {
		if got := fmt.Sprint(c.world.runUntil(200*second, ""), " at ", c.world.now/second); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestAPoolIsRememberedWhileItIsIdle(t *testing.T) {
	w := newWorld(func(now int) string { return map[int]string{0: "b", 3 * second: "a", 50 * second: "b"}[now] },
		pool{name: "quick", sees: "a", takes: "a", every: 1}, pool{name: "cron", sees: "b", takes: "b", every: 40 * second, from: 40 * second})
	if state := w.runUntil(200*second, ""); state != "" {
		t.Errorf("%s at tick %d", state, w.now)
	}
}

func TestAnIdlePoolBesideASlowWorkerStopsRaisingAlarms(t *testing.T) {
	worker := pool{name: "slow", sees: "a", takes: "a", every: 30 * second, from: 20 * second, until: 600 * second}
	w := newWorld(every(60*second, "a"), worker, pool{name: "idle", every: second})
	var alarms []int
	for w.runUntil(700*second, "") == event.Blind && w.now < 700*second {
		alarms = append(alarms, w.now/second)
		w.runUntil(700*second, event.Blind)
	}
	// The last is real, since the worker has gone.
	if want := []int{6, 66, 660}; !slices.Equal(alarms, want) {
		t.Errorf("blind at %v s, want %v", alarms, want)
	}
}

func TestACancelledJobDoesNotEndABlindWorkersIncident(t *testing.T) {
	w := newWorld(func(now int) string { return map[int]string{0: "aa"}[now] }, pool{name: "w", every: second})
	w.runUntil(20*second, "")
	w.jobs = w.jobs[1:]
	w.runUntil(20*second, event.Blind)
	if state := w.runUntil(w.now+6*second, ""); state != event.Blind || w.OldestWait(w.time()) != w.time().Sub(epoch) {
		t.Errorf("%q, with a wait of %s", state, w.OldestWait(w.time()))
	}
}

func TestANewLeaderCarriesOnAnIncident(t *testing.T) {
	for name, c := range map[string]struct {
		status event.Status
		worker pool
		want   string
	}{
		"still blind":  {event.Blind, pool{every: second}, "blind at 200"},
		"still pinned": {event.Partial, pool{sees: "a", takes: "a", every: 1}, "partial at 200"},
		"repaired":     {event.Blind, pool{sees: "ab", takes: "a", every: second}, " at 2"},
		"no poll":      {event.Blind, pool{every: 1, from: 999 * second}, " at 61"},
	} {
		w := newWorld(every(3*second, "ba"), c.worker)
		w.Resume(w.time(), c.status)
		if got := fmt.Sprint(w.runUntil(200*second, c.status), " at ", w.now/second); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestACanarysMissStandsWhateverOtherWorkersDo(t *testing.T) {
	w := newWorld(every(second, "a"), pool{sees: "a", takes: "a", every: 3 * second})
	w.CanaryFailed(observer.Session{}, epoch.Add(50*time.Second))
	if state := w.runUntil(200*second, event.Blind); state != "" || w.now != 51*second {
		t.Errorf("%q at tick %d", state, w.now)
	}
}
