package receivertest

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
)

// The secrets of the stand-in for a webhook.
const (
	WebhookSecret = "whsec_YSB0ZXN0IGtleSB0aGF0IGlzIGxvbmcgZW5vdWdoISE="
	WebhookPath   = "/hooks/secret-path"
)

// Webhook is an endpoint as a user would write it. It verifies each request with
// the Standard Webhooks library, and takes each ID once.
type Webhook struct {
	server
	events []event.Event
}

// NewWebhook starts a stand-in that lasts as long as the test.
func NewWebhook(t testing.TB) *Webhook {
	verifier, err := standardwebhooks.NewWebhook(WebhookSecret)
	if err != nil {
		t.Fatal(err)
	}
	w := &Webhook{}
	w.start(t, WebhookPath, func(r *http.Request, body []byte) (int, string) {
		if verifier.Verify(body, r.Header) != nil {
			return http.StatusUnauthorized, ""
		}
		eventtest.Validate(t, body)
		e, _ := event.Parse(body) // Validate has judged it
		if id := r.Header.Get("Webhook-Id"); id != e.ID {
			t.Errorf("event %s came with webhook-id %s", e.ID, id)
		}
		if !slices.ContainsFunc(w.events, func(taken event.Event) bool { return taken.ID == e.ID }) {
			w.events = append(w.events, e)
		}
		return http.StatusNoContent, ""
	})
	return w
}

// Config returns the block that sends events to the stand-in.
func (w *Webhook) Config() string {
	return fmt.Sprintf("webhook: {url: %q, secret: %q}\n", w.url, WebhookSecret)
}

// Events returns what it has taken, in order.
func (w *Webhook) Events() []event.Event {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.events)
}
