package incident_test

import (
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/incident"
)

func TestStalledGoesByProgress(t *testing.T) {
	type probe struct {
		jobs            []uint64
		crowded, active bool
	}
	const never = -1
	for name, c := range map[string]struct {
		at      func(minute uint64) probe
		stalled int
	}{
		"nothing is taken":            {func(uint64) probe { return probe{jobs: []uint64{1}} }, 10},
		"it only grows":               {func(m uint64) probe { return probe{jobs: []uint64{2, 1, 0}[:min(m+1, 3)]} }, 10},
		"one job in nine minutes":     {func(m uint64) probe { return probe{jobs: []uint64{99, m / 9}} }, never},
		"empty now and then":          {func(m uint64) probe { return probe{jobs: []uint64{1}[:min(m%9, 1)]} }, never},
		"held for a while":            {func(m uint64) probe { return probe{jobs: []uint64{1}, active: m <= 20} }, 30},
		"a crowd that is worked":      {func(uint64) probe { return probe{crowded: true, active: true} }, never},
		"a crowd that no one touches": {func(uint64) probe { return probe{crowded: true} }, 10},
	} {
		progress, stalled := incident.NewProgress(10*time.Minute, time.Time{}), never
		for minute := 0; minute < 60 && stalled == never; minute++ {
			now, l := epoch.Add(time.Duration(minute)*time.Minute), c.at(uint64(minute))
			progress.See(now, l.jobs, l.crowded)
			if due := progress.Due(); !due.IsZero() && !now.Before(due) {
				progress.Learn(now, l.active)
			}
			if progress.Stalled() {
				stalled = minute
			}
		}
		if stalled != c.stalled {
			t.Errorf("%s: stalled at minute %d, want %d", name, stalled, c.stalled)
		}
	}
}

func TestAStallOutlivesARestart(t *testing.T) {
	progress := incident.NewProgress(10*time.Minute, epoch)
	progress.See(epoch, []uint64{1}, false)
	progress.Learn(epoch, false)
	if !progress.Stalled() {
		t.Error("a restart ended the stall")
	}
}
