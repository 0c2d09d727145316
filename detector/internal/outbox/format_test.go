package outbox

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

// The samples in testdata/format1 were written by that format's code. Never change them.

func TestAFormat1EmbeddedSlotOpensWhole(t *testing.T) {
	t.Parallel()
	cfg := watching(streamtest.Config(t), "jobs")
	must(t, os.CopyFS(cfg.DataDir, os.DirFS("testdata/format1")))
	p := start(t, cfg)
	w := p.lead("jobs")
	if string(w.Checkpoint) != "later notes" || w.WatchedUntil.Format(time.TimeOnly) != "03:05:00" {
		t.Errorf("resumed from %+v", w.Term)
	}
	w.see(idle)
	p.wantStored("jobs", "7:blind/opened 8:idle/resolved")
}

// format1Server has what two instances left: the leader of billing was stopped,
// and the leader of jobs was killed with two events waiting in its slot.
func format1Server(t *testing.T) *config.Config {
	var sample struct {
		Bucket map[string]json.RawMessage
		Stream []event.Event
	}
	text, err := os.ReadFile("testdata/format1/nats.json")
	must(t, err)
	must(t, json.Unmarshal(text, &sample))
	cfg := streamtest.NewServer(t).Config(t)
	conn, ctx := streamtest.Serve(t, cfg), streamtest.Patient(t)
	for key, value := range sample.Bucket {
		_, err := conn.KV(bucketName).Put(ctx, key, value, 0)
		must(t, err)
	}
	for _, e := range sample.Stream {
		must(t, conn.Publish(ctx, e))
	}
	return cfg
}

func TestAFormat1SlotKeepsItsQueueAndItsWaitingEvents(t *testing.T) {
	t.Parallel()
	cfg := watching(format1Server(t), "jobs")
	must(t, os.CopyFS(cfg.DataDir, os.DirFS("testdata/format1")))
	p := start(t, cfg)
	w := p.lead("jobs")
	if string(w.Checkpoint) != "later notes" {
		t.Errorf("the checkpoint is %q", w.Checkpoint)
	}
	w.see(idle)
	p.wantStored("jobs", "1:idle 2:blind/opened change 3:partial/updated 4:idle/resolved")
}

func TestAFormat1BucketIsEnoughForANewDataDirectory(t *testing.T) {
	t.Parallel()
	p := start(t, watching(format1Server(t), "billing", "jobs"))
	billing := p.lead("billing")
	if string(billing.Checkpoint) != "billing notes" || billing.WatchedUntil.Before(billing.Last.Time) {
		t.Errorf("resumed from %+v", billing.Term)
	}
	billing.see(idle)
	p.wantStored("billing", "1:blind/opened 2:idle/resolved")

	p.standBy("jobs") // for all that it knows, that leader is alive
	record, err := p.bucket.queue(t.Context(), "jobs")
	must(t, err)
	p.depose(record.Leader)
	jobs := p.lead("jobs")
	if string(jobs.Checkpoint) != "shared notes" {
		t.Errorf("the checkpoint is %q", jobs.Checkpoint)
	}
	jobs.see(idle)
	p.wantStored("jobs", "1:idle 2:blind/opened 3:idle/resolved")
}
