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
	d := &Detector{monitors: []*monitor{m}}
	due := time.Unix(1e9, 0)
	m.latest.Store(&event.Heartbeat{State: event.Idle})
	m.nextTaskAt.Store(&due)

	for overdue, heartbeats := range map[time.Duration]int{-23 * time.Hour: 1, time.Minute: 1, 62 * time.Second: 0} {
		if leading, standby := d.Queues(due.Add(overdue)); len(leading) != heartbeats || len(standby) != 0 {
			t.Errorf("%s overdue: leads %v, stands by for %v", overdue, leading, standby)
		}
	}
}
