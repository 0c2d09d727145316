package detector

import (
	"testing"
	"time"
)

func TestSweepsOfALargeTableKeepWithinTheirShare(t *testing.T) {
	for _, cost := range []time.Duration{time.Millisecond, 40 * time.Millisecond, 400 * time.Millisecond} {
		var s schedule
		start := time.Unix(1e9, 0)
		now, worked := start, time.Duration(0)
		for now.Sub(start) < time.Hour {
			now = later(now, s.stepAt(true)).Add(cost)
			s.charge(now, cost)
			worked += cost
		}
		if share := float64(worked) / float64(now.Sub(start)); share > 0.05 || share < 0.04 {
			t.Errorf("steps of %s took %.1f%% of the time", cost, 100*share)
		}
	}
}

func TestOneSlowStepDoesNotPutSweepsOffForLong(t *testing.T) {
	var s schedule
	now := time.Unix(1e9, 0)
	s.charge(now, time.Minute)
	if wait := s.stepAt(true).Sub(now); wait > maxRest {
		t.Error(wait)
	}
}

func TestFollowUpsThinOutUntilTheSweepsTakeOver(t *testing.T) {
	var s schedule
	start := time.Unix(1e9, 0)
	s.noticed(start, nil, true)
	var after []time.Duration
	for !s.followUpAt.IsZero() {
		after = append(after, s.followUpAt.Sub(start))
		s.followedUp(s.followUpAt, time.Millisecond, time.Second)
	}
	if len(after) != 3 || after[0] != firstFollowUp || after[2] > time.Second {
		t.Error(after)
	}
}
