package pipeline_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// expect fails unless the state has this verdict and cause; code is empty for none.
func expect(t testing.TB, state *event.State, status event.Status, code event.Code) {
	t.Helper()
	if state.State != status || (state.Cause == nil) != (code == "") || code != "" && state.Cause.Code != code {
		t.Fatalf("got %+v with cause %+v, want %s and %q", state, state.Cause, status, code)
	}
}

func expectCounts(t testing.TB, state *event.State, pending, hidden int64) {
	t.Helper()
	if state.Pending == nil || *state.Pending != pending || *state.Hidden != hidden || !state.Complete {
		t.Fatalf("got %s, want %d of %d hidden", counts(state), hidden, pending)
	}
}

func counts(state *event.State) string {
	text, _ := json.Marshal(state)
	return string(text)
}

const (
	jobs  = testbed.Jobs
	queue = testbed.Queue
	hide  = testbed.Hide
	brisk = testbed.Brisk
)

// with returns the usual queue with further keys.
func with(keys string) string { return strings.TrimSuffix(queue, "}") + ", " + keys + "}" }
