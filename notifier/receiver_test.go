package notifier

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// pager is a whole receiver, in the manner of a paging service.
type pager struct {
	mu    sync.Mutex
	pages []string
}

func (*pager) Name() string   { return "The pager" }
func (*pager) Suffix() string { return "-pager" }

func (p *pager) Send(_ context.Context, s *delivery.Sender, due []ledger.Alert) error {
	next := due[0].Next()
	actions := map[ledger.Kind]string{ledger.Opened: "trigger", ledger.NewState: "trigger", ledger.Ended: "resolve"}
	if action := actions[next.Kind]; action != "" {
		p.mu.Lock()
		p.pages = append(p.pages, fmt.Sprint(action, " ", next.Facts.Queue, " ", next.Facts.State))
		p.mu.Unlock()
	}
	s.Delivered(ledger.Receipt{Keys: []string{next.Key}})
	return nil
}

func (p *pager) expect(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	wait.For(t, want[len(want)-1], func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		got = slices.Clone(p.pages)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("the pager has %q, want %q", got, want)
	}
}

func TestAnotherReceiverHasItsOwnPositionAndSharesSilencesAndDrills(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	if _, err := Silence(streamtest.Patient(r), r.conn, "silenced", time.Now().Add(time.Hour)); err != nil {
		t.Fatal(err)
	}
	r.slack.Inject(slackfake.Fault{Error: "token_revoked"})
	pager := new(pager)
	toSlack, toPager := r.lead(), r.run(r.notifier(pager))
	r.publish(blind("silenced"), blind("jobs"))
	pager.expect(t, "trigger jobs blind") // although Slack is down
	toPager.stop()

	r.slack.Heal()
	r.await("jobs is blind")
	r.publish(fixed("jobs"))
	r.expect(toSlack, "jobs is blind", "jobs recovered") // although the pager's notifier is down

	drill := Drill{Timeout: time.Minute, Progress: func(string) {}}
	if result, err := drill.run(streamtest.Patient(r), r.notifier(pager)); err != nil || !result.Recovered {
		t.Fatalf("the drill gave %+v, %v", result, err)
	}
	r.run(r.notifier(pager))
	pager.expect(t, "trigger jobs blind", "trigger drill blind", "resolve drill blind", "resolve jobs blind")
}
