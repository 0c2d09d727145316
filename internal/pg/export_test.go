package pg

import (
	"testing"
	"time"
)

// Restart forgets what the process knows of refused passwords, and has the
// backoff go by the given clock. A test that calls it must not be parallel.
func Restart(t *testing.T, now func() time.Time) {
	before := passwords
	passwords = newPasswordBackoff(now)
	t.Cleanup(func() { passwords = before })
}
