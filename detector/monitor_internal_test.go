package detector

import (
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

func TestAStuckLeaderLoopHasNoHeartbeat(t *testing.T) {
	cfg := &config.Config{Interval: 24 * time.Hour, Settle: 250 * time.Millisecond, ProbeTimeout: 2 * time.Second}
	m := &monitor{cfg: cfg, database: &Database{}}
	due := time.Unix(1e9, 0)
	m.latest.Store(&event.Heartbeat{State: event.Idle})
	m.nextTaskAt.Store(&due)

	for overdue, heartbeats := range map[time.Duration]int{-23 * time.Hour: 1, time.Minute: 1, 62 * time.Second: 0} {
		var status Status
		status.add(m, due.Add(overdue))
		if len(status.Leading) != heartbeats || len(status.Standby) != 0 {
			t.Errorf("%s overdue: %+v", overdue, status)
		}
	}
}
