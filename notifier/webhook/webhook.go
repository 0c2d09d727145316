// Package webhook posts the events of incidents, signed as Standard Webhooks describes.
package webhook

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/describe"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/internal/post"
)

// Receiver implements delivery.Receiver.
type Receiver struct {
	settings config.Webhook
	conn     *stream.Conn
	gone     error // set once the endpoint has asked for no more requests
}

// New returns the receiver for cfg.Webhook. It reads the events from conn.
func New(cfg *config.Config, conn *stream.Conn) *Receiver {
	return &Receiver{settings: cfg.Webhook, conn: conn}
}

// Name implements delivery.Receiver.
func (*Receiver) Name() string { return "The webhook" }

// Suffix implements delivery.Receiver.
func (*Receiver) Suffix() string { return "-webhook" }

// States implements delivery.Filtering.
func (r *Receiver) States() []event.Status { return r.settings.States }

// Address implements delivery.Addressed. The key keeps a password in the URL from being guessed.
func (r *Receiver) Address() string { return r.settings.URL.Reveal() + " " + r.settings.Key.Reveal() }

// Send implements delivery.Receiver. It posts one event.
func (r *Receiver) Send(ctx context.Context, s *delivery.Sender, due []ledger.Alert) error {
	alert := s.Pick(due)
	next := alert.Next()
	if !describe.IsNews(next) || alert.Topic() == ledger.Heartbeats { // no event tells of missing heartbeats
		s.Skip(next.Key)
		return nil
	}
	if r.gone != nil {
		return r.gone
	}
	id := cmp.Or(next.Facts.Event.ID, next.Key)
	body, err := r.stored(ctx, id, next.Facts.Event.Sequence)
	if err == nil && body == nil {
		body, err = json.Marshal(rebuild(id, next))
	}
	if err != nil {
		return fmt.Errorf("read the event from NATS: %w", err)
	}

	err = post.JSON(ctx, r.settings.URL, r.sign(id, body), body, "check webhook.url and webhook.secret")
	if status, ok := errors.AsType[*post.StatusError](err); ok && status.Code == http.StatusGone {
		r.gone = &delivery.Refusal{What: "all further requests", Fix: "correct or remove webhook.url, and reload or restart blindspot", Err: status}
		return r.gone
	}
	if err == nil {
		s.Delivered(ledger.Receipt{Keys: []string{next.Key}})
	}
	return err
}

// stored returns an event as the stream has it, or nil if it is no longer there or may hold a secret.
func (r *Receiver) stored(ctx context.Context, id string, sequence uint64) ([]byte, error) {
	if sequence == 0 {
		return nil, nil
	}
	events, err := r.conn.Stream(ctx)
	if err != nil {
		return nil, err
	}
	message, err := events.GetMsg(ctx, sequence)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, r.conn.Explain(err)
	}
	if e, _ := event.Parse(message.Data); e.ID != id || !e.Masked {
		return nil, nil // the stream was made anew, or the first release stored the event
	}
	return message.Data, nil
}

// rebuild stands in for an event that is gone, so that the endpoint still learns that its incident opened or ended.
func rebuild(id string, next ledger.Reply) event.Event {
	f := next.Facts
	state := describe.State(f)
	switch next.Kind {
	case ledger.Opened:
		state.Phase = event.Opened
	case ledger.Ended:
		state.Phase, state.State, state.Previous, state.Since = event.Resolved, event.Unknown, f.State, f.Ended
		state.Pending, state.Hidden, state.Complete, state.Cause = nil, nil, false, nil
	default:
		state.Phase = event.Updated
	}
	e := event.NewState(event.Source(f.Database), state.Since, *state)
	e.ID, e.Environment = id, f.Environment
	return e
}

func (r *Receiver) sign(id string, body []byte) http.Header {
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, []byte(r.settings.Key.Reveal()))
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return http.Header{
		"Webhook-Id":        {id},
		"Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}
}
