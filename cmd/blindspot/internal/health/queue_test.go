package health_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestAQueuesEndpointGoesByItsState(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t, "idle", "blind", "stalled", "stale", "nobodys")
	cfg.HTTP = "127.0.0.1:0"
	stale := heartbeat("stale", event.Working)
	stale.LookedAt = time.Now().Add(-time.Hour)
	leader := start(t, cfg, leading(heartbeat("idle", event.Idle), heartbeat("blind", event.Blind), heartbeat("stalled", event.Stalled), stale))
	standby := start(t, cfg, health.Report{Standby: []string{"idle", "blind", "stalled", "stale"}})
	for path, want := range map[string]string{
		"idle": "200 idle", "blind": "503 blind", "stalled": "503 stalled", "stale": "503 unknown", "other": "404",
		"blind?states=stalled": "200 blind", "stalled?states=blind,stalled": "503 stalled", "idle?states=stall": "400", "idle?states=": "400",
	} {
		for _, p := range []*process{leader, standby} {
			// A loaded machine can answer a standby late.
			wait.For(t, path+" to give "+want, func() bool {
				code, body := p.get(t, "/queues/"+path)
				return strings.HasPrefix(fmt.Sprint(code, " ", body), want)
			})
		}
	}
	code, body := standby.get(t, "/queues/nobodys")
	contains(t, fmt.Sprint(code, " ", body), "503 unknown")
}

func TestStatusNamesAReceiverWithNoNotifier(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t, "jobs")
	cfg.Slack.Token, cfg.Webhook.URL = "token", "unused"
	report := leading(heartbeat("jobs", event.Idle))
	report.Receivers = toSlack(0)
	start(t, cfg, report)
	_, table := survey(t, cfg, 1, health.Finding)
	contains(t, table, "No notifier is running for the webhook")
}
