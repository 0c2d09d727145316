//go:build faults && linux

package faults

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/receivertest"
)

var receiverFaults = map[string]receivertest.Fault{
	"429":        {Status: http.StatusTooManyRequests, RetryAfter: "2"},
	"503":        {Status: http.StatusServiceUnavailable},
	"lost reply": {Taken: true},
}

func (r *rig) breakPagerAndWebhook(fault receivertest.Fault) (heal func()) {
	return all(r.pager.Break(fault), r.hook.Break(fault))
}

// reload returns once the instance has reloaded its config, or has refused to because of another fault.
func (c *instance) reload() (heal func()) {
	outcomes := func() int {
		return strings.Count(c.Stderr(), "reloaded the config") + strings.Count(c.Stderr(), "refused to reload")
	}
	c.rig.await("an instance to start", func() bool { return strings.Contains(c.Stderr(), `"msg":"started"`) })
	before := outcomes()
	must(c.rig.t, c.Signal(syscall.SIGHUP))
	c.rig.await("a reload", func() bool { return outcomes() > before })
	return nothing
}

// checkPagerAndWebhook waits for both to have each of a queue's incidents, once, in order and ended.
func (r *rig) checkPagerAndWebhook(queue string) {
	r.t.Helper()
	bounds := func(events []event.Event) (ids []string) {
		for _, e := range events {
			if e.Queue == queue && (e.State.Phase == event.Opened || e.State.Phase == event.Resolved) {
				ids = append(ids, fmt.Sprint(e.State.Incident, " ", e.State.Phase))
			}
		}
		return ids
	}
	var want, paged, posted []string
	eventually(r.t.Context(), func() bool {
		want, paged, posted = bounds(r.store.states(queue)), nil, bounds(r.hook.Events())
		for _, page := range r.pager.Pages() {
			// An alert on missing heartbeats has no incident.
			if incident := page.Triggers[0].Details["incident"]; page.Triggers[0].Component == queue && incident != "" {
				paged = append(paged, incident+" opened")
				if page.Resolved {
					paged = append(paged, incident+" resolved")
				}
			}
		}
		return len(paged) >= len(want) && len(posted) >= len(want)
	})
	if !slices.Equal(paged, want) || !slices.Equal(posted, want) {
		r.t.Errorf("an account of %s is not the stream's:\nPagerDuty: %s\n  webhook: %s\n   stream: %s", queue, paged, posted, want)
	}
}

func TestPagerDutyAndTheWebhookFailThroughAReloadAndAFailover(t *testing.T) {
	r := start(t, layout{brokers: 1, instances: 2})
	heal := r.breakPagerAndWebhook(receiverFaults["lost reply"])
	r.incident(jobs, func() { r.leader(jobs).reload() })
	r.checkSlack(jobs) // it is not held up
	r.incident(jobs, func() { heal = all(heal, r.instances[0].kill()) })
	heal()
	r.audit()
}
