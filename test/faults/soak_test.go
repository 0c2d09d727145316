//go:build faults && linux

package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// TestSoak keeps one process alive through incidents and the faults of all
// around it, and compares the last third of its time with the second. The first is for warming up.
func TestSoak(t *testing.T) {
	t.Parallel()
	for i, l := range layouts[:2] {
		t.Run(l.name, func(t *testing.T) {
			l.queues = []string{"mail", "video", sick}
			r, random := start(t, l.layout), rand.New(rand.NewPCG(*seed, uint64(len(layouts)+i)))
			stopFlipping := r.flipAll(random, flipped...)
			var samples []metrics
			faults := 0
			for began := time.Now(); time.Since(began) < *soakFor; {
				faults += r.round(random, 2, process)
				r.awaitRecovery()
				for range 4 {
					time.Sleep(time.Second)
					m := r.instances[0].metrics()
					m["connections"], m["resident MiB"] = float64(r.db.backends("true")), m.residentMiB()
					samples = append(samples, m)
				}
			}
			stopFlipping()
			r.audit()

			t.Logf("%s with %d faults", *soakFor, faults)
			third := len(samples) / 3
			// The allowances are for pools and idle HTTP connections, whose size varies within a bound.
			allowances := map[string]float64{"resident MiB": 6, "go_goroutines": 10, "process_open_fds": 8, "connections": 4}
			if l.brokers == 0 {
				// After some minutes the stream's file takes a buffer of 1 MiB, and Go's heap is twice what is live.
				allowances["resident MiB"] += 2
			}
			for name, allowance := range allowances {
				first, middle, last := median(samples[:third], name), median(samples[third:2*third], name), median(samples[2*third:], name)
				t.Logf("%s: %.0f, %.0f, %.0f", name, first, middle, last)
				if last > middle+allowance {
					t.Errorf("%s grew from %.0f to %.0f", name, middle, last)
				}
			}
		})
	}
}

func median(samples []metrics, name string) float64 {
	var values []float64
	for _, m := range samples {
		values = append(values, m[name])
	}
	slices.Sort(values)
	return values[len(values)/2]
}
