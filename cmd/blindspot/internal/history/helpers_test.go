package history_test

import (
	"bytes"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unexpected(t testing.TB) func(string) {
	t.Helper()
	return func(warning string) { t.Errorf("warned: %s", warning) }
}

// newConn uses an outside server, which unlike the embedded one does not sync each event.
func newConn(t testing.TB) *stream.Conn {
	t.Helper()
	return streamtest.Serve(t, streamtest.NewServer(t).Config(t))
}

func publish(t testing.TB, conn *stream.Conn, events ...event.Event) {
	t.Helper()
	for _, e := range events {
		must(t, conn.Publish(streamtest.Patient(t), e))
	}
}

func openStore(t testing.TB, conn *stream.Conn) *history.Store {
	t.Helper()
	return openWarning(t, conn, unexpected(t))
}

func openWarning(t testing.TB, conn *stream.Conn, warn func(string)) *history.Store {
	t.Helper()
	store, err := history.OpenStore(streamtest.Patient(t), conn, warn)
	must(t, err)
	return store
}

func openText(t testing.TB, text []byte, warn func(string)) *history.File {
	t.Helper()
	file, err := history.OpenFile(streamtest.Patient(t), "-", bytes.NewReader(text), warn)
	must(t, err)
	t.Cleanup(file.Close)
	return file
}

// bothSources runs a test on the events in a stream, and in a file.
func bothSources(t *testing.T, events []event.Event, test func(*testing.T, history.Source)) {
	t.Helper()
	t.Run("stream", func(t *testing.T) {
		t.Parallel()
		conn := newConn(t)
		publish(t, conn, events...)
		test(t, openStore(t, conn))
	})
	t.Run("file", func(t *testing.T) {
		t.Parallel()
		test(t, openText(t, eventtest.Lines(t, events...), unexpected(t)))
	})
}

func played(t testing.TB, source history.Source, replay history.Replay) []string {
	t.Helper()
	var got []string
	must(t, replay.Play(streamtest.Patient(t), source, func(r history.Record) error { got = append(got, r.ID); return nil }))
	return got
}

func ids(events ...event.Event) []string {
	var ids []string
	for _, e := range events {
		ids = append(ids, e.ID)
	}
	return ids
}

func wantEvents(t testing.TB, got []string, want ...event.Event) {
	t.Helper()
	if !slices.Equal(got, ids(want...)) {
		t.Errorf("got events %v, want %v", got, ids(want...))
	}
}
