package outbox

import (
	"cmp"
	"slices"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestRemovingAQueueEndsItsIncident(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]*config.Config{"embedded": streamtest.Config(t), "outside": streamtest.NewServer(t).Config(t)} {
		t.Run(name, func(t *testing.T) {
			p := start(t, watching(cfg, "jobs", "mail"))
			p.lead("jobs").see(blind)
			p.lead("mail").see(idle)
			p.stop()
			for range 2 {
				p = start(t, watching(cfg, "other"))
				if last := p.wantStored("jobs", "1:blind/opened 2:unknown/resolved/removed")[1].State; last.Pending != nil || last.Hidden != nil {
					t.Errorf("counts in %+v", last)
				}
				p.wantStored("mail", "1:idle 2:unknown/removed")
				p.stop()
			}
			p = start(t, watching(cfg, "jobs"))
			p.lead("jobs").see(idle)
			p.wantStored("jobs", "1:blind/opened 2:unknown/resolved/removed 3:idle")
		})
	}
}

func TestANewDataDirectoryRemovesOnlyItsOwnDeploymentsQueues(t *testing.T) {
	t.Parallel()
	restarted, other := production, production
	restarted.Started++
	other.System = "other"
	for name, c := range map[string]struct {
		queue, database string
		identity        pg.Identity
		removes         bool
	}{
		"a replacement":           {"mail", "", production, true},
		"after a restart":         {"mail", "", restarted, true},
		"through a pooler":        {"mail", "postgres://pooler/app", production, true},
		"no queue in common":      {"billing", "", production, false},
		"a clone":                 {"mail", "postgres://staging/app", restarted, false},
		"one address, two places": {"mail", "", other, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := streamtest.NewServer(t)
			old := start(t, watching(server.Config(t), "jobs", "mail"))
			old.identify(production)
			old.lead("jobs").see(blind)
			old.stop()

			cfg := watching(server.Config(t), c.queue)
			cfg.Queues[0].Database = cmp.Or(config.Secret(c.database), cfg.Queues[0].Database)
			p := &process{Outbox: open(t, cfg), t: t}
			p.identify(c.identity)
			flushed, stop := p.start(t.Context())
			p.lead(c.queue)
			close(p.stopping) // the search for removed queues is part of the last flush
			<-flushed
			stop()
			must(t, p.Close())
			want := "1:blind/opened"
			if c.removes {
				want += " 2:unknown/resolved/removed"
			}
			if got := summary(stored(t, p.conn, "jobs")); got != want {
				t.Errorf("stored %q, want %q", got, want)
			}
		})
	}
}

func TestAQueueIsNotRemovedWhileItsLeaderIsAlive(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	leader := start(t, watching(server.Config(t), "jobs", "mail"))
	leader.identify(production)
	leader.lead("jobs").see(blind)
	leader.flushed()
	o := open(t, watching(server.Config(t), "mail"))
	defer func() { must(t, o.Close()) }()
	o.databases.set(o.databases.setup["mail"], production)
	o.timing.lease.Takeover = 0 // for how long it watches; the lease itself stays patient
	must(t, newQueue(o, "jobs").remove(t.Context(), nil))
	leader.wantStored("jobs", "1:blind/opened")
}

func TestTheKeysOfFormerInstancesAreDeleted(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	stopped := start(t, watching(server.Config(t), "mail"))
	stopped.lead("mail")
	stopped.stop()
	cfg := watching(server.Config(t), "jobs")
	for range 3 {
		p := start(t, cfg)
		p.lead("jobs")
		p.stop()
	}
	p := start(t, cfg)
	p.lead("jobs")
	must(t, p.deleteOldKeysOnce(t.Context()))
	// The record of mail still names the stopped instance.
	want := slices.Sorted(slices.Values([]string{p.contents.instanceID(), stopped.contents.instanceID()}))
	for _, prefix := range []string{leaseKey, setupKey} {
		ids, err := p.bucket.kv.List(t.Context(), prefix)
		must(t, err)
		slices.Sort(ids)
		if !slices.Equal(ids, want) {
			t.Errorf("the keys %s* are %q, want %q", prefix, ids, want)
		}
	}
}

func TestAQueueThatMovedToAnotherDetectorIsNotRemoved(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg := server.Config(t)
	p := start(t, watching(cfg, "jobs", "mail"))
	p.lead("jobs").see(blind)
	p.stop()
	other := start(t, watching(server.Config(t), "jobs"))
	other.lead("jobs")
	other.stop()
	start(t, watching(cfg, "mail")).wantStored("jobs", "1:blind/opened")
}

func TestAStandbyGetsAQueueThatItsLeaderDrops(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg := server.Config(t)
	p := startDoomed(t, watching(cfg, "jobs", "mail"))
	p.lead("jobs").see(idle)
	p.flushed()
	standby := start(t, watching(server.Config(t), "jobs", "mail"))
	standby.standBy("jobs")
	p.kill()
	restarted := start(t, watching(cfg, "mail"))
	wait.For(t, "the removal or the takeover", func() bool {
		return !slices.Contains(restarted.contents.names(), "jobs") || !standby.standsBy("jobs")
	})
	restarted.stop()
	// The removal may come first, and the standby may learn of it only by its own event failing.
	wait.For(t, "the standby's event to be the last", func() bool {
		standby.lead("jobs").see(working)
		standby.flushed()
		return lastState(stored(t, standby.conn, "jobs")).State.State == working
	})
	must(t, incoherence(stored(t, standby.conn, "jobs")))
}
