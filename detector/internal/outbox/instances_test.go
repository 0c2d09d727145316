package outbox

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestOneOfTwoStandbysTakesOver(t *testing.T) {
	t.Parallel()
	cfg := watching(streamtest.NewServer(t).Config(t), "jobs") // one data directory for all
	leader := startDoomed(t, cfg)
	w := leader.lead("jobs")
	must(t, w.Append([]byte("notes"), w.next(blind)))
	leader.flushed()
	second, third := start(t, cfg), start(t, cfg)
	second.standBy("jobs")
	third.standBy("jobs")
	leader.kill()
	killed := time.Now()

	second.depose(leader.contents.instanceID())
	wait.For(t, "a takeover", func() bool { return !second.standsBy("jobs") || !third.standsBy("jobs") })
	if second.standsBy("jobs") {
		second, third = third, second
	}
	w = second.lead("jobs")
	if !w.last.Open() || string(w.Checkpoint) != "notes" || w.WatchedUntil.After(killed) || w.WatchedUntil.IsZero() {
		t.Fatalf("took over with %+v", w.Term)
	}
	third.standBy("jobs")
	w.see(partial)
	second.stop()
	third.lead("jobs").see(idle)
	third.wantStored("jobs", "1:blind/opened 2:partial/updated 3:idle/resolved")
}

func TestARestartedInstanceKeepsItsQueues(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg := watching(server.Config(t), "jobs")
	p := startDoomed(t, cfg)
	p.lead("jobs")
	before := p.contents.instanceID()
	standby := start(t, watching(server.Config(t), "jobs"))
	standby.standBy("jobs")
	p.kill()
	p = start(t, cfg)
	p.lead("jobs")
	if after := p.contents.instanceID(); after != before || !standby.standsBy("jobs") {
		t.Errorf("it was %v and is %v", before, after)
	}
}

func TestADeposedLeaderDropsWhatItHadNotStored(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	proxy := streamtest.NewProxy(t, server)
	old := start(t, through(proxy, watching(server.Config(t), "jobs")))
	w := old.lead("jobs")
	w.see(idle)
	old.flushed()
	standby := start(t, watching(server.Config(t), "jobs"))
	standby.standBy("jobs")

	proxy.Cut()
	unstored := w.next(blind)
	must(t, w.Append(nil, unstored))
	standby.depose(old.contents.instanceID())
	next := standby.lead("jobs")
	if next.WatchedUntil.After(unstored.Time) {
		t.Errorf("the gap begins at %s, after the dropped event of %s", next.WatchedUntil, unstored.Time)
	}
	proxy.Restore()
	wait.For(t, "the old term to end", w.over)
	if err := w.Append(nil, w.next(partial)); !errors.Is(err, ErrTermOver) {
		t.Fatalf("appending after the takeover gave %v", err)
	}
	old.wantStored("jobs", "1:idle")
	next.see(working)
	standby.wantStored("jobs", "1:idle 2:working")
}

func TestAFreezeEndsTheTermAndIsNotWatchedTime(t *testing.T) {
	t.Parallel()
	p := start(t, watching(streamtest.NewServer(t).Config(t), "jobs"))
	w := p.lead("jobs")
	w.see(idle)
	frozenAt := time.Now().Add(-2 * p.timing.freeze)
	p.freezes.mu.Lock()
	p.freezes.awakeAt = frozenAt
	p.freezes.mu.Unlock()
	if err := w.Append(nil, w.next(blind)); !errors.Is(err, ErrTermOver) || !w.over() {
		t.Fatalf("appending after the freeze gave %v", err)
	}
	if next := p.lead("jobs"); !next.WatchedUntil.Equal(next.Last.Time) {
		t.Errorf("watched until %s, after the last event before the freeze", next.WatchedUntil)
	}
	p.wantStored("jobs", "1:idle")
}

func TestTheLeaderKeepsItsQueuesThroughAnOutage(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	leader := start(t, watching(server.Config(t), "jobs"))
	w := leader.lead("jobs")
	standby := start(t, watching(server.Config(t), "jobs"))
	standby.standBy("jobs")
	server.Stop()
	late := start(t, watching(server.Config(t), "jobs"))
	unaware := late.lead("jobs")
	unaware.see(blind)
	w.see(blind)
	leader.troubled("not connected")
	server.Start()
	wait.For(t, "the late instance to give way", unaware.over)
	w.see(idle)
	late.flushed()
	leader.wantStored("jobs", "1:blind/opened 2:idle/resolved")
	if w.over() || !standby.standsBy("jobs") {
		t.Error("the leader lost its queue")
	}
}

func TestAReplacementStartedInAnOutageCarriesOnTheIncident(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	old := startDoomed(t, watching(server.Config(t), "jobs"))
	old.lead("jobs").see(idle, blind)
	old.flushed()
	server.Stop()
	old.kill()
	killed := time.Now().Add(time.Millisecond) // as events are rounded up
	p := start(t, watching(server.Config(t), "jobs"))
	w := p.lead("jobs")
	w.see(blind, working, partial)
	server.Start()
	wait.For(t, "the term to end", w.over)
	p.depose(old.contents.instanceID())
	w = p.lead("jobs")
	if w.WatchedUntil.After(killed) {
		t.Errorf("the gap begins at %s, after the old leader was killed", w.WatchedUntil)
	}
	w.see(idle)
	p.wantStored("jobs", "1:idle 2:blind/opened 3:idle/resolved")
}

func TestAnOldOutboxIsNotStoredAfterAnotherInstanceLed(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	proxy := streamtest.NewProxy(t, server)
	cfg := through(proxy, watching(server.Config(t), "jobs"))
	old := startDoomed(t, cfg)
	w := old.lead("jobs")
	w.see(idle)
	old.flushed()
	proxy.Cut()
	w.see(blind)
	old.kill()
	other := start(t, watching(server.Config(t), "jobs"))
	other.depose(old.contents.instanceID())
	must(t, other.lead("jobs").Append([]byte("newer notes")))
	other.stop()

	proxy.Restore()
	p := start(t, cfg)
	w = p.lead("jobs")
	if w.last.State != idle || string(w.Checkpoint) != "newer notes" {
		t.Errorf("resumed from %+v", w.Term)
	}
	p.wantStored("jobs", "1:idle")
}

func TestAClonedDataDirectoryGivesOneLeader(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg, twin := watching(server.Config(t), "jobs"), watching(server.Config(t), "jobs")
	first := start(t, cfg).lead("jobs")
	must(t, os.CopyFS(twin.DataDir, os.DirFS(cfg.DataDir)))
	second := start(t, twin).lead("jobs")
	wait.For(t, "one to give way", func() bool { return first.over() != second.over() })
}

func TestClusterLosesItsLeader(t *testing.T) {
	t.Parallel()
	cluster := streamtest.NewCluster(t)
	p := start(t, watching(cluster.Config(t), "jobs"))
	w := p.lead("jobs")
	w.see(idle)
	p.flushed()
	wait.For(t, "a stream with three replicas", func() bool {
		s, err := p.conn.Stream(t.Context())
		return err == nil && s.CachedInfo().Config.Replicas == 3
	})
	leader := cluster.Leader(t, "BLINDSPOT")
	w.see(blind, partial)
	leader.Stop()
	w.see(blind, working)
	p.wantStored("jobs", "1:idle 2:blind/opened 3:partial/updated 4:blind/updated 5:working/resolved")
}

func TestTheGapCoversWhatTheOldLeaderCouldNotStore(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	leader := start(t, watching(server.Config(t), "jobs"))
	w := leader.lead("jobs")
	w.see(idle)
	leader.flushed()
	// The stream is full, while the bucket still takes signs of life.
	events, err := leader.conn.Stream(streamtest.Patient(t))
	must(t, err)
	full := events.CachedInfo().Config
	full.MaxMsgs, full.Discard = 1, jetstream.DiscardNew
	_, err = leader.conn.JS.UpdateStream(streamtest.Patient(t), full)
	must(t, err)
	unstored := w.next(blind)
	must(t, w.Append(nil, unstored))
	leader.troubled("maximum messages")
	wait.For(t, "the event's time to pass", func() bool { return time.Since(unstored.Time) > 0 })
	leader.stop()

	if until := start(t, watching(server.Config(t), "jobs")).lead("jobs").WatchedUntil; until.After(unstored.Time) {
		t.Errorf("watched until %s, though the event of %s is not stored", until, unstored.Time)
	}
}
