package ledger

import (
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
)

func second(n int) time.Time { return time.Date(2027, 1, 1, 0, 0, n, 0, time.UTC) }

func newMonitor(queues ...config.Queue) *HeartbeatMonitor {
	return NewHeartbeatMonitor(New(queues, nil, second(0)), 30*time.Second)
}

func TestOnlyUnbrokenListeningCountsAgainstADetector(t *testing.T) {
	for name, test := range map[string]struct {
		check      func(m *HeartbeatMonitor, at int) (raised bool)
		reportedAt int
	}{
		"no break":   {func(m *HeartbeatMonitor, at int) bool { return m.Check(second(at), true, 0) }, 30},
		"an outage":  {func(m *HeartbeatMonitor, at int) bool { return m.Check(second(at), at < 20 || at > 60, 0) }, 90},
		"reconnects": {func(m *HeartbeatMonitor, at int) bool { return m.Check(second(at), true, uint64(min(at/20, 2))) }, 70},
		"suspended":  {func(m *HeartbeatMonitor, at int) bool { return (at <= 10 || at >= 100) && m.Check(second(at), true, 0) }, 130},
	} {
		m, at := newMonitor(config.Queue{Name: "jobs"}), 0
		for at < 600 && !test.check(m, at) {
			at += 5
		}
		if at != test.reportedAt {
			t.Errorf("%s: reported after %d s, want %d", name, at, test.reportedAt)
		}
	}
}

func TestQueuesThatAreNearlyOverdueAreReportedTogether(t *testing.T) {
	m := newMonitor(config.Queue{Name: "first"}, config.Queue{Name: "nearly"}, config.Queue{Name: "well"})
	m.last = map[string]time.Time{"first": second(0), "nearly": second(9), "well": second(25)}
	for at := 0; at <= 30; at += 5 {
		m.Check(second(at), true, 0)
	}
	var queues []string
	for _, a := range m.ledger.Due(Route{}) {
		queues = append(queues, a.Queue)
	}
	if !slices.Equal(queues, []string{"first", "nearly"}) {
		t.Errorf("reported %q", queues)
	}
}
