package notifier

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/receivertest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestOpenAlertsFollowAReceiverToItsNewAddress(t *testing.T) {
	r := newPagingRig(t)
	first := []process{r.run(r.toPager()), r.run(r.toHook())}
	r.publish(opens("over"), ends("over"))
	r.expectPages("over blind resolved")
	r.expectPosted("over opened blind", "over resolved working")
	r.publish(opens("jobs"))
	for _, p := range first {
		wait.For(t, "an open alert", func() bool { return strings.Join(p.Shown(), " ") == "jobs" })
		p.stop()
	}

	r.pager, r.hook = receivertest.NewPagerDuty(t), receivertest.NewWebhook(t)
	r.cfg.PagerDuty.APIURL, r.cfg.Webhook.URL = config.Secret(r.pager.URL()), config.Secret(r.hook.URL())
	r.run(r.toPager())
	r.run(r.toHook())
	r.expectPages("jobs blind")
	r.publish(ends("jobs"))
	r.expectPages("jobs blind resolved")
	r.expectPosted("jobs opened blind", "jobs resolved working")
	if !strings.Contains(r.logged.String(), `by hand" queues=[jobs]`) {
		t.Error("the log does not name the alert that stays open at the old address")
	}
}

func TestAStateThatIsAddedPagesForOpenIncidents(t *testing.T) {
	r := newPagingRig(t)
	r.cfg.PagerDuty.States = []event.Status{event.Blind}
	narrow := r.run(r.toPager())
	r.publish(step("over", event.Opened, event.Stalled), ends("over"), step("slow", event.Opened, event.Stalled), opens("jobs"))
	r.expectPages("jobs blind")
	narrow.stop()

	r.cfg.PagerDuty.States = []event.Status{event.Blind, event.Stalled}
	r.run(r.toPager())
	r.expectPages("jobs blind", "slow stalled")
	if calls := r.pager.Calls(); calls != 2 {
		t.Errorf("PagerDuty got %d requests", calls)
	}
}

func TestAPageForAnUnwatchedQueueEndsAfterACrash(t *testing.T) {
	r := newPagingRig(t)
	r.cfg.Queues, r.timing.unwatched = []config.Queue{{Name: "jobs"}}, time.Second
	crashing := r.toPager()
	crash := sync.OnceFunc(crashing.conn.Close)
	r.pager.Break(receivertest.Fault{Only: func([]byte) bool { crash(); return false }})
	first := r.run(crashing)
	r.expectPages("jobs unwatched")
	first.stop()

	r.timing.unwatched = time.Hour
	r.run(r.toPager())
	wait.For(t, "the page to end", func() bool {
		_ = r.conn.NATS.Publish(r.conn.Subjects.Heartbeat("jobs"), nil)
		return r.pager.Pages()[0].Resolved
	})
	r.expectPages("jobs unwatched resolved")
}
