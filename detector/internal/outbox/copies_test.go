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

	calmSecond, calmThird := second.losePatience(), third.losePatience()
	wait.For(t, "a takeover", func() bool { return !second.standsBy("jobs") || !third.standsBy("jobs") })
	calmSecond()
	calmThird()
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
	third.wantStory("jobs", "1:blind/opened 2:partial/updated 3:idle/resolved")
}

func TestARestartedCopyKeepsItsQueues(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg := watching(server.Config(t), "jobs")
	p := startDoomed(t, cfg)
	p.lead("jobs")
	before, _ := p.currentLink()
	standby := start(t, watching(server.Config(t), "jobs"))
	standby.standBy("jobs")
	p.kill()
	p = start(t, cfg)
	p.lead("jobs")
	if after, _ := p.currentLink(); after.me != before.me || !standby.standsBy("jobs") {
		t.Errorf("it was %v and is %v", before.me, after.me)
	}
}

func TestAFrozenLeaderStoresNothingStale(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	frozen := start(t, watching(server.Config(t), "jobs"))
	w := frozen.lead("jobs")
	w.see(idle)
	frozen.flushed()
	standby := start(t, watching(server.Config(t), "jobs"))
	standby.standBy("jobs")

	var next *watcher
	func() {
		frozen.mu.Lock() // stops every task of the journal, with an event just taken
		defer frozen.mu.Unlock()
		frozen.timing.lease, frozen.timing.freeze = outsideTiming.lease, outsideTiming.freeze
		frozen.add(w.queue, nil, w.next(blind))
		next = standby.takeOver("jobs")
		wait.For(t, "the pause to count as a freeze", func() bool { return time.Since(frozen.pulsedAt) > frozen.timing.freeze })
	}()
	if err := w.Append(nil, w.next(partial)); !errors.Is(err, ErrTermOver) || !w.over() {
		t.Fatalf("appending after the freeze gave %v", err)
	}
	frozen.wantStory("jobs", "1:idle")
	next.see(working)
	standby.wantStory("jobs", "1:idle 2:working")
}

func TestAStandbysOwnPauseIsNotTheLeadersSilence(t *testing.T) {
	t.Parallel()
	began := time.Now().Add(-time.Minute)
	j := &Outbox{timing: outsideTiming, link: &link{steadySince: began, renewedAt: began}}
	if _, tooLong := j.silence(rival{changedAt: began}); tooLong {
		t.Error("a standby that has just woken would take over")
	}
	j.link.renewedAt = time.Now().Add(time.Hour)
	if _, tooLong := j.silence(rival{changedAt: began}); !tooLong {
		t.Error("a standby that was awake would not")
	}
}

func TestTheLeaderKeepsItsQueuesThroughAnOutage(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	leader := start(t, watching(server.Config(t), "jobs"))
	w := leader.lead("jobs")
	standby := start(t, watching(server.Config(t), "jobs"))
	standby.standBy("jobs")
	server.Stop()
	standby.losePatience()
	late := start(t, watching(server.Config(t), "jobs"))
	unaware := late.lead("jobs")
	unaware.see(blind)
	w.see(blind)
	time.Sleep(outsideTiming.takeover) // the outage's length is the point
	server.Start()
	wait.For(t, "the late copy to give way", unaware.over)
	w.see(idle)
	late.flushed()
	leader.wantStory("jobs", "1:blind/opened 2:idle/resolved")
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
	p := start(t, watching(server.Config(t), "jobs"))
	w := p.lead("jobs")
	w.see(blind, working, partial)
	p.losePatience()
	server.Start()
	wait.For(t, "the term to end", w.over)
	p.lead("jobs").see(idle)
	events := p.wantStory("jobs", "1:idle 2:blind/opened 3:blind/updated 4:working/resolved 5:partial/opened 6:idle/resolved")
	if events[2].State.Gap == nil {
		t.Error("the time between the two copies is not a gap")
	}
}

func TestAnOldOutboxIsNotStoredAfterAnotherCopyLed(t *testing.T) {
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
	must(t, other.takeOver("jobs").Append([]byte("newer notes")))
	other.stop()

	proxy.Mend()
	p := start(t, cfg)
	if w = p.lead("jobs"); w.last.State != idle || string(w.Checkpoint) != "newer notes" {
		t.Errorf("resumed from %+v", w.Term)
	}
	p.wantStory("jobs", "1:idle")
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
	p.wantStory("jobs", "1:idle 2:blind/opened 3:partial/updated 4:blind/updated 5:working/resolved")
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
