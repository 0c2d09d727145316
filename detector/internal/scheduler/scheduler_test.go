package scheduler

import (
	"fmt"
	"testing"
	"time"
)

var (
	epoch    = time.Unix(1e9, 0)
	defaults = Settings{Interval: time.Second, ProbeTimeout: 2 * time.Second, Throttle: 50 * time.Millisecond}
)

func TestSweepsOfALargeTableKeepWithinTheirShare(t *testing.T) {
	for _, cost := range []time.Duration{time.Millisecond, 40 * time.Millisecond, 400 * time.Millisecond} {
		s, scanning := New(defaults), Work{Scanning: true}
		now, worked := epoch, time.Duration(0)
		for now.Sub(epoch) < time.Hour {
			_, at := s.Next(now, scanning)
			now = at.Add(cost)
			s.Swept(now, cost, scanning)
			worked += cost
		}
		if share := float64(worked) / float64(now.Sub(epoch)); share > 0.05 || share < 0.04 {
			t.Errorf("steps of %s took %.1f%% of the time", cost, 100*share)
		}
	}
}

func TestOneSlowStepDoesNotPutSweepsOffForLong(t *testing.T) {
	s := New(defaults)
	s.Swept(epoch, time.Minute, Work{})
	if _, at := s.Next(epoch, Work{Scanning: true}); at.Sub(epoch) != maxRest {
		t.Error(at.Sub(epoch))
	}
}

func TestAScanThatSomeoneWaitsForDoesNotRest(t *testing.T) {
	s := New(defaults)
	s.Swept(epoch, time.Second, Work{})
	if _, at := s.Next(epoch, Work{Scanning: true, Urgent: true}); !at.Equal(epoch) {
		t.Errorf("an alert waits %s", at.Sub(epoch))
	}
	recovered := epoch.Add(time.Second)
	s.PlanSweep(epoch, Outlook{Unhealthy: true, RecoveredAt: recovered})
	if _, at := s.Next(recovered, Work{Scanning: true}); !at.Equal(recovered) {
		t.Errorf("the end of an incident waits %s", at.Sub(recovered))
	}
}

func TestANoticeGoesBeforeAnUrgentScanAndThenRests(t *testing.T) {
	s, work := New(defaults), Work{Notices: true, Scanning: true, Urgent: true}
	if task, at := s.Next(epoch, work); task != Notices || !at.Equal(epoch) {
		t.Fatal(task, at)
	}
	s.Answered(epoch, time.Second, false)
	if task, _ := s.Next(epoch, work); task != Sweep {
		t.Error("a flood of notices starves the scan")
	}
	if task, _ := s.Next(epoch.Add(maxNoticeRest), work); task != Notices {
		t.Error("a notice waits longer than its longest rest")
	}
}

func TestFollowUpsThinOutUntilTheSweepsTakeOver(t *testing.T) {
	s := New(defaults)
	s.PlanSweep(epoch, Outlook{})
	s.Inserted(epoch, nil, true)
	var after []time.Duration
	for task, at := s.Next(epoch, Work{}); task == FollowUp; task, at = s.Next(at, Work{}) {
		after = append(after, at.Sub(epoch))
		s.FollowedUp(at, time.Millisecond, true)
	}
	if got := fmt.Sprint(after); got != "[60ms 240ms 780ms]" {
		t.Error(got)
	}
}

func TestAFollowUpStartsFromTheOldestNoticeThatHasHadNone(t *testing.T) {
	s := New(defaults)
	s.Inserted(epoch, []string{"1"}, false)
	s.Inserted(epoch.Add(50*time.Millisecond), []string{"900"}, false)
	first := s.FollowFrom()
	s.FollowedUp(epoch.Add(60*time.Millisecond), 0, false)
	if got := fmt.Sprint(first, s.FollowFrom()); got != "[1] [900]" {
		t.Error(got)
	}
}

func TestTheWaitAfterAVerdict(t *testing.T) {
	hourly := defaults
	hourly.Interval = time.Hour
	raised := Outlook{Unhealthy: true, Raised: true}
	for name, c := range map[string]struct {
		verdicts []Outlook
		want     string
	}{
		"healthy":               {[]Outlook{{}}, "[1h0m0s]"},
		"unhealthy":             {[]Outlook{{Unhealthy: true}}, "[1s]"},
		"a deadline":            {[]Outlook{{Deadlines: []time.Time{{}, epoch.Add(time.Minute)}}}, "[1m0s]"},
		"a probe that ran long": {[]Outlook{{Unhealthy: true, TimedOut: true}}, "[6s]"},
		"errors in the log":     {[]Outlook{raised, raised, raised, raised, raised, raised, {Unhealthy: true}}, "[1s 2s 4s 8s 10s 10s 1s]"},
	} {
		s, now := New(hourly), epoch
		var waits []time.Duration
		for _, outlook := range c.verdicts {
			s.PlanSweep(now, outlook)
			_, at := s.Next(now, Work{})
			waits, now = append(waits, at.Sub(now)), at
		}
		if got := fmt.Sprint(waits); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
