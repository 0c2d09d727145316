package outbox

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

var (
	production = pg.Identity{System: "7001", DatabaseOID: 5, Database: "app", Started: 100}
	// staging is a clone of production, and also what production is after a restart.
	staging = pg.Identity{System: "7001", DatabaseOID: 5, Database: "app", Started: 200}
)

func TestComparison(t *testing.T) {
	t.Parallel()
	// Each word is five seconds: what this instance reads, then what the peer reads.
	// p is production, s is staging, and a dot is a failed read.
	for _, c := range []struct {
		name, reads          string
		differs, unconfirmed bool
	}{
		{"one database", "pp pp pp pp pp pp pp pp", false, false},
		{"a clone", "ps ps ps", true, false},
		{"too early to tell", "ps ps", false, false},
		{"a clone that comes up late", "p. p. ps ps ps", true, false},
		{"the peer is slow to see a restart", "sp s. s. s. s. ss ss ss", false, false},
		{"this instance is slow to see it", "ps .s .s .s .s ss ss ss", false, false},
		{"a restart just after the peer's read", "sp sp ss ss", false, false},
		{"a failover that leaves two primaries", "pp ps ps ps ps ps ps ps", false, true},
		{"the peer never reaches its database", "p. p. p. p. p. p. p.", false, true},
		{"this instance never does", ".s .s .s .s .s .s .s", false, true},
		{"the database is down for both", "pp .. .. .. .. .. .. ..", false, false},
	} {
		var compared comparison
		var sides [2]reading
		now, everDiffered := time.Unix(0, 0), false
		for word := range strings.FieldsSeq(c.reads) {
			now = now.Add(5 * time.Second)
			for i, letter := range word {
				if identity, read := map[rune]pg.Identity{'p': production, 's': staging}[letter]; read {
					sides[i] = reading{Identity: identity, Count: sides[i].Count + 1}
				}
			}
			compared.observe(now, sides[0], sides[1])
			everDiffered = everDiffered || compared.differs()
		}
		if everDiffered != c.differs || compared.unconfirmed(now) != c.unconfirmed {
			t.Errorf("%s: differs is %t, and unconfirmed is %t", c.name, everDiffered, compared.unconfirmed(now))
		}
	}
}

func TestAnInstanceDoesNotStandByForAnotherDatabase(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	leader := start(t, watching(server.Config(t), "jobs"))
	w := leader.lead("jobs")
	pooled := watching(server.Config(t), "jobs")
	pooled.Queues[0].Database = "postgres://pooler:6432/app"
	standby, stranger := start(t, pooled), start(t, watching(server.Config(t), "jobs"))
	standby.standBy("jobs")
	stranger.standBy("jobs")

	tryToLead := func(p *process) error {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := p.Lead(ctx, "jobs")
		return err
	}
	var err error
	wait.For(t, "the refusal", func() bool {
		leader.identify(staging)
		standby.identify(staging)
		stranger.identify(production)
		err = tryToLead(stranger)
		return errors.Is(err, ErrOtherDatabase)
	})
	if !strings.Contains(err.Error(), "nats.prefix and nats.stream") || !strings.Contains(err.Error(), "queue jobs") {
		t.Errorf("the error is %q", err)
	}
	if err := tryToLead(standby); !errors.Is(err, context.DeadlineExceeded) || w.over() {
		t.Errorf("the standby for the same database got %v", err)
	}
}
