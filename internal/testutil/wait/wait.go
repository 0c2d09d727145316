// Package wait lets a test wait on a condition instead of sleeping.
package wait

import (
	"testing"
	"time"
)

// patience is long enough for a heavily loaded machine.
const patience = 60 * time.Second

// For polls cond until it holds, and fails the test if it does not within a minute.
func For(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
		time.Sleep(pause)
	}
}
