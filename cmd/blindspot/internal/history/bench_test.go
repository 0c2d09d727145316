package history_test

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/postmortem"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

var storedEvents = flag.Int("events", 1_000_000, "how many events the benchmarks store")

// fill stores events of some queues, with an incident in each 25 of the first
// so many. It returns the ID of an incident from the middle.
func fill(b *testing.B, cfg *config.Config, queues, withIncidents int) (id string) {
	b.Helper()
	conn := streamtest.Serve(b, cfg)
	defer conn.Close()
	_, err := conn.Stream(b.Context())
	must(b, err)
	scripts := make([]*eventtest.Script, queues)
	for i := range scripts {
		scripts[i] = eventtest.NewScript(fmt.Sprint("jobs", i)).After(time.Duration(i) * time.Second)
	}
	for round, stored := 0, 0; stored < *storedEvents; round++ {
		script := scripts[round%queues]
		script.Events = nil
		for range 10 {
			script.After(time.Minute).State(event.Working, 7, 0)
			script.After(time.Minute).State(event.Idle, 0, 0)
		}
		if stored < withIncidents {
			if opened := script.Incident(); stored <= withIncidents/2 {
				id = opened
			}
		}
		for _, e := range script.Events {
			message, err := conn.Message(e)
			must(b, err)
			_, err = conn.JS.PublishMsgAsync(message)
			must(b, err)
			if stored++; stored%2000 == 0 {
				<-conn.JS.PublishAsyncComplete()
			}
		}
	}
	<-conn.JS.PublishAsyncComplete()
	return id
}

// measure also reports CPU time, of client and server together, which a busy
// machine disturbs less.
func measure(b *testing.B, name string, prepare, work func(*testing.B)) {
	b.Helper()
	cpu := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.Run(name, func(b *testing.B) {
		var spent time.Duration
		for b.Loop() {
			b.StopTimer()
			prepare(b)
			b.StartTimer()
			start := cpu()
			work(b)
			spent += cpu() - start
		}
		b.ReportMetric(spent.Seconds()/float64(b.N), "cpu-s/op")
	})
}

func BenchmarkHistory(b *testing.B) {
	for _, shape := range []struct {
		name                  string
		queues, withIncidents int
	}{
		{"1 queue", 1, *storedEvents},
		{"500 queues", 500, *storedEvents},
		{"1 queue, healthy since the start", 1, 1},
	} {
		b.Run(shape.name, func(b *testing.B) {
			server := streamtest.NewServer(b)
			cfg := server.Config(b)
			id := fill(b, cfg, shape.queues, shape.withIncidents)

			var source history.Source
			cold := func(b *testing.B) {
				b.Helper()
				server.Stop()
				server.Start()
				source = openStore(b, streamtest.Serve(b, cfg))
			}
			benchmarkSource(b, "stream", cold, &source, id)
			kept, err := os.Create(filepath.Join(b.TempDir(), "kept.jsonl"))
			must(b, err)
			cold(b)
			out := bufio.NewWriter(kept)
			must(b, source.Read(b.Context(), history.Filter{}, history.JSONLines(out)))
			must(b, out.Flush())
			must(b, kept.Close())
			benchmarkSource(b, "file", func(b *testing.B) {
				b.Helper()
				file, err := history.OpenFile(b.Context(), kept.Name(), nil, nil)
				must(b, err)
				b.Cleanup(file.Close)
				source = file
			}, &source, id)
		})
	}
}

func benchmarkSource(b *testing.B, name string, open func(*testing.B), source *history.Source, id string) {
	b.Helper()
	for format, write := range map[string]func(history.Record) error{
		"timeline": history.NewTimeline(io.Discard, false).Write,
		"json":     history.JSONLines(io.Discard),
	} {
		measure(b, name+"/replay "+format, open, func(b *testing.B) {
			b.Helper()
			must(b, (*source).Read(b.Context(), history.Filter{}, write))
		})
	}
	for which, id := range map[string]string{"by ID": id, "latest": ""} {
		measure(b, name+"/postmortem "+which, open, func(b *testing.B) {
			b.Helper()
			must(b, postmortem.WriteHTML(io.Discard, readIncident(b, *source, id)))
		})
	}
}
