package outbox

import (
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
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
				if last := p.wantStory("jobs", "1:blind/opened 2:unknown/resolved/removed")[1].State; last.Pending != nil || last.Hidden != nil {
					t.Errorf("counts in %+v", last)
				}
				p.wantStory("mail", "1:idle 2:unknown/removed")
				p.stop()
			}
			p = start(t, watching(cfg, "jobs"))
			p.lead("jobs").see(idle)
			p.wantStory("jobs", "1:blind/opened 2:unknown/resolved/removed 3:idle")
		})
	}
}

func TestOnlyTheSameDetectorRemovesAQueue(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg := server.Config(t)
	surveyed := func(cfg *config.Config) *process {
		p := start(t, cfg)
		wait.For(t, "a connection", func() bool { l, _ := p.currentLink(); return l.bucket != nil })
		l, _ := p.currentLink()
		must(t, p.suspectOthers(t.Context(), l))
		return p
	}
	p := start(t, watching(cfg, "jobs", "mail"))
	p.lead("jobs").see(blind)
	p.flushed()
	whileAlive := surveyed(watching(server.Config(t), "mail"))
	whileAlive.wantStory("jobs", "1:blind/opened")
	whileAlive.stop() // or its own survey, if late, would find the leader gone
	p.stop()

	different := watching(cfg, "billing") // even in the same data directory
	different.Queues[0].Database = "postgres://db/billing"
	surveyed(different).wantStory("jobs", "1:blind/opened")

	replacement := start(t, watching(server.Config(t), "mail"))
	wait.For(t, "the removal", func() bool { return len(stored(t, replacement.conn, "jobs")) == 2 })
	replacement.wantStory("jobs", "1:blind/opened 2:unknown/resolved/removed")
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
	start(t, watching(cfg, "mail")).wantStory("jobs", "1:blind/opened")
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
	start(t, watching(cfg, "mail"))
	standby.lead("jobs").see(idle)
	standby.wantStory("jobs", "1:idle 2:unknown/removed 3:idle")
}
