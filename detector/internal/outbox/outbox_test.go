package outbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

const (
	idle    = event.Idle
	working = event.Working
	blind   = event.Blind
	partial = event.Partial
)

func TestResumesAfterARestart(t *testing.T) {
	t.Parallel()
	cfg := watching(streamtest.Config(t), "jobs")
	p := start(t, cfg)
	w := p.lead("jobs")
	if w.Last != nil || w.Checkpoint != nil || !w.WatchedUntil.IsZero() {
		t.Fatalf("a first term has a past: %+v", w.Term)
	}
	w.see(idle)
	must(t, w.Append([]byte("notes"), w.change("policy"), w.next(blind)))
	if w.Append(nil, event.NewHeartbeat("", time.Now(), event.Heartbeat{Queue: "jobs"})) == nil {
		t.Error("a heartbeat was taken for storing")
	}
	p.stop()
	stopped := time.Now()

	p = start(t, cfg)
	w = p.lead("jobs")
	if !w.last.Open() || string(w.Checkpoint) != "notes" || w.WatchedUntil.Before(w.Last.Time) || w.WatchedUntil.After(stopped.Add(time.Millisecond)) {
		t.Fatalf("resumed from %+v", w.Term)
	}
	w.see(working)
	p.wantStored("jobs", "1:idle change 2:blind/opened 3:working/resolved")
}

func TestHeartbeatsArePublishedAndNotStored(t *testing.T) {
	t.Parallel()
	p := start(t, watching(streamtest.Config(t), "jobs"))
	p.lead("jobs")
	beats, err := p.conn.NATS.SubscribeSync("blindspot.heartbeat.jobs")
	must(t, err)
	p.Heartbeat(event.NewHeartbeat("/blindspot/app", time.Now(), event.Heartbeat{Queue: "jobs"}))
	message, err := beats.NextMsg(time.Minute)
	must(t, err)
	if got := message.Header.Get("Content-Type"); got != stream.ContentType {
		t.Errorf("content type %q", got)
	}
	p.wantStored("jobs", "")
}

func TestIncidentAndKillDuringAnOutage(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg := watching(server.Config(t), "jobs")
	p := startDoomed(t, cfg)
	w := p.lead("jobs")
	w.see(idle)
	p.flushed()
	server.Stop()
	must(t, w.Append([]byte("notes"), w.change("policy"), w.next(blind)))
	p.troubled("not connected")
	p.kill()

	p = start(t, cfg)
	w = p.lead("jobs")
	if waiting, _ := p.Backlog(); waiting != 2 || !w.last.Open() || string(w.Checkpoint) != "notes" {
		t.Fatalf("resumed from %+v with %d waiting", w.Term, waiting)
	}
	w.see(partial, working)
	server.Start()
	p.wantStored("jobs", "1:idle change 2:blind/opened 3:partial/updated 4:working/resolved")
	if w.over() {
		t.Error("the term ended although nobody else led")
	}
}

func TestLostAcknowledgements(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	proxy := streamtest.NewProxy(t, server)
	p := start(t, through(proxy, watching(server.Config(t), "jobs")))
	w := p.lead("jobs")
	for _, e := range []event.Event{w.change("policy"), w.next(blind), w.next(idle)} {
		proxy.CutAtReply(`"stream":"BLINDSPOT",`)
		must(t, w.Append(nil, e))
		wait.For(t, "the acknowledgement to be lost", proxy.IsCut)
		proxy.Restore()
		if e.Change != nil {
			p.flushed()
		}
	}
	p.wantStored("jobs", "change 1:blind/opened 2:idle/resolved")
	if w.over() {
		t.Error("the term ended")
	}
}

func TestFullStreamMadeBeforehand(t *testing.T) {
	t.Parallel()
	cfg := watching(streamtest.NewServer(t).Config(t), "jobs")
	js := streamtest.Serve(t, cfg).JS
	made := jetstream.StreamConfig{Name: "BLINDSPOT", Subjects: []string{"blindspot.>"}, MaxBytes: 100, Discard: jetstream.DiscardNew, AllowDirect: true}
	_, err := js.CreateStream(streamtest.Patient(t), made)
	must(t, err)
	p := start(t, cfg)
	p.lead("jobs").see(blind, idle)
	p.troubled("maximum bytes")
	made.MaxBytes = 1 << 20
	_, err = js.UpdateStream(streamtest.Patient(t), made)
	must(t, err)
	p.wantStored("jobs", "1:blind/opened 2:idle/resolved")
}

func TestOwnDiskFails(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg := watching(server.Config(t), "jobs")
	p := startDoomed(t, cfg)
	w := p.lead("jobs")
	server.Stop()
	obstacle := filepath.Join(p.disk.dir, fileName+".tmp")
	must(t, os.Mkdir(obstacle, 0o700))
	_ = p.disk.file.Load().Close()
	w.see(blind, idle)
	p.troubled("cannot be written")
	must(t, os.Remove(obstacle))
	wait.For(t, "the file to be written anew", func() bool {
		_, err := p.Backlog()
		return err == nil || !strings.Contains(err.Error(), "cannot be written")
	})
	p.kill()
	server.Start()
	p = start(t, cfg)
	p.lead("jobs")
	p.wantStored("jobs", "1:blind/opened 2:idle/resolved")
}

func TestSeqOutlivesTheStream(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	p := start(t, watching(server.Config(t), "jobs"))
	w := p.lead("jobs")
	w.see(blind, idle)
	p.wipeNATS()
	w.see(event.Working)
	p.wantStored("jobs", "3:working")
	s, err := p.conn.Stream(streamtest.Patient(t))
	must(t, err)
	must(t, s.Purge(streamtest.Patient(t)))
	wait.For(t, "the queue to be taken in a new bucket", func() bool {
		record, err := p.bucket.queue(t.Context(), "jobs")
		return err == nil && !record.missing && p.queues["jobs"].terms.getRole().leadsAs == record.Leader
	})
	p.stop()

	p = start(t, watching(server.Config(t), "jobs"))
	p.lead("jobs").see(idle)
	p.wantStored("jobs", "4:idle")
}

func (p *process) wipeNATS() {
	p.flushed()
	must(p.t, p.conn.JS.DeleteStream(streamtest.Patient(p.t), "BLINDSPOT"))
	must(p.t, p.conn.JS.DeleteKeyValue(streamtest.Patient(p.t), "BLINDSPOT_detector"))
}

func TestAWipedStreamGetsTheOpenIncidentAgain(t *testing.T) {
	t.Parallel()
	p := start(t, watching(streamtest.NewServer(t).Config(t), "jobs"))
	w := p.lead("jobs")
	w.see(idle, blind)
	p.wipeNATS()
	wait.For(t, "an event", func() bool { return len(stored(t, p.conn, "jobs")) > 0 })
	w.see(idle)
	p.wantStored("jobs", "3:blind/updated 4:idle/resolved")
}

func TestADeletedOutboxIsWrittenAnew(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	cfg := watching(server.Config(t), "jobs")
	p := startDoomed(t, cfg)
	w := p.lead("jobs")
	server.Stop()
	w.see(blind, idle)
	must(t, os.Rename(filepath.Join(cfg.DataDir, "detector"), filepath.Join(t.TempDir(), "trash")))
	wait.For(t, "a new file", func() bool {
		_, err := os.Stat(filepath.Join(p.disk.dir, fileName))
		return err == nil
	})
	p.kill()
	server.Start()
	p = start(t, cfg)
	p.lead("jobs")
	p.wantStored("jobs", "1:blind/opened 2:idle/resolved")
}

func TestDrillsAndJunkAreNotHistory(t *testing.T) {
	t.Parallel()
	cfg := watching(streamtest.Config(t), "drill")
	p := start(t, cfg)
	w := p.lead("drill")
	for _, status := range []event.Status{idle, working} {
		w.see(status)
		p.flushed()
		for range 12 {
			drill := event.State{Queue: "drill", State: blind, Incident: "d", Phase: event.Opened, Drill: true}
			must(t, p.conn.Publish(t.Context(), event.NewState("", time.Now(), drill)))
		}
		for _, junk := range []string{"junk", `{"specversion":"1.0","id":"x","type":"blindspot.state.v1","subject":"drill","data":{}}`} {
			_, err := p.conn.JS.Publish(t.Context(), "blindspot.state.drill", []byte(junk))
			must(t, err)
		}
	}
	p.stop()
	must(t, os.RemoveAll(filepath.Join(cfg.DataDir, "detector")))
	p = start(t, cfg)
	p.lead("drill").see(idle)
	p.wantStored("drill", "1:idle 2:working 3:idle")
}

func TestAHugeEventHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p := start(t, watching(streamtest.Config(t), "jobs"))
	w := p.lead("jobs")
	huge := w.next(blind)
	huge.State.Cause = &event.Cause{Code: event.PolicyFilter, Stage: event.StageWrite, Policies: []event.Policy{{Using: strings.Repeat("x", 1<<20)}}}
	must(t, w.Append(make([]byte, 1<<20), huge, w.next(idle)))
	if events := p.wantStored("jobs", "1:blind/opened 2:idle/resolved"); events[0].State.Cause.Code != event.PolicyFilter || events[0].State.Cause.Stage != event.StageWrite {
		t.Error("the cause is gone")
	}
}

func TestShedsCountsBeforeTransitions(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	server.Stop()
	p := start(t, watching(server.Config(t), "jobs", "mail"))
	jobs, mail := p.lead("jobs"), p.lead("mail")
	p.contents.bound = 10
	mail.see(blind, blind, blind, blind, blind, blind, idle)
	jobs.see(idle, blind, partial, idle, blind)
	server.Start()
	p.wantStored("mail", "1:blind/opened 2:idle/resolved")
	p.wantStored("jobs", "1:idle 2:blind/opened 3:partial/updated 4:idle/resolved 5:blind/opened")
}

func BenchmarkAppendToSubscriber(b *testing.B) {
	p := start(b, watching(streamtest.Config(b), "jobs"))
	w := p.lead("jobs")
	events, err := p.conn.NATS.SubscribeSync("blindspot.state.jobs")
	must(b, err)
	var heard time.Duration
	for b.Loop() {
		began := time.Now()
		w.see(blind)
		_, err := events.NextMsg(time.Minute)
		must(b, err)
		heard += time.Since(began)
		for waiting := 1; waiting > 0; waiting, _ = p.Backlog() {
			time.Sleep(10 * time.Microsecond)
		}
	}
	b.ReportMetric(float64(heard.Microseconds())/float64(b.N), "µs-to-subscriber")
}

func BenchmarkStart1000Queues(b *testing.B) {
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprint("queue", i))
	}
	for b.Loop() {
		p := start(b, watching(streamtest.Config(b), names...))
		var monitors sync.WaitGroup
		for _, name := range names {
			monitors.Go(func() { p.lead(name).see(idle) })
		}
		monitors.Wait()
		p.flushed()
		p.stop()
	}
}

func TestATermWithoutAVerdictLeavesItsGapToTheNext(t *testing.T) {
	t.Parallel()
	cfg := watching(streamtest.Config(t), "jobs")
	p := start(t, cfg)
	p.lead("jobs").see(idle)
	p.flushed()
	p.stop()
	p = start(t, cfg)
	if brief, next := p.lead("jobs"), p.lead("jobs"); !next.WatchedUntil.Equal(brief.WatchedUntil) {
		t.Errorf("watched until %s, and then until %s", brief.WatchedUntil, next.WatchedUntil)
	}
}
