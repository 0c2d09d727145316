package eventtest

import (
	"context"
	"testing"
	"time"
)

// Patient returns a context for storing and reading events. JetStream takes its
// far deadline in place of 5 s for each request, which a stalled disk can exceed.
func Patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	return ctx
}
