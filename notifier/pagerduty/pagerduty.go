// Package pagerduty sends alerts to PagerDuty's Events API v2.
package pagerduty

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/describe"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/internal/post"
)

const (
	maxSummary = 1024
	// A burst and a minute of the rate together stay within the 120 calls that a key is allowed.
	burst, perMinute = 30, 85
	// tooLate is how long after its end an incident still pages, such as when this receiver is turned on again.
	tooLate = 24 * time.Hour
)

// Receiver implements delivery.Receiver.
type Receiver struct {
	cfg *config.Config
	// Limiter keeps to PagerDuty's rate limit.
	Limiter *rate.Limiter
}

// New returns the receiver for cfg.PagerDuty.
func New(cfg *config.Config) *Receiver {
	return &Receiver{cfg: cfg, Limiter: rate.NewLimiter(rate.Every(time.Minute/perMinute), burst)}
}

// Name implements delivery.Receiver.
func (*Receiver) Name() string { return "PagerDuty" }

// Suffix implements delivery.Receiver.
func (*Receiver) Suffix() string { return "-pagerduty" }

// States implements delivery.Filtering.
func (r *Receiver) States() []event.Status { return r.cfg.PagerDuty.States }

// Address implements delivery.Addressed.
func (r *Receiver) Address() string {
	return r.cfg.PagerDuty.APIURL.Reveal() + " " + r.cfg.PagerDuty.RoutingKey.Reveal()
}

// Send implements delivery.Receiver. It sends one trigger or resolve.
func (r *Receiver) Send(ctx context.Context, s *delivery.Sender, due []ledger.Alert) error {
	alert := s.Pick(due)
	next := alert.Next()
	if !describe.IsNews(next) || next.Kind != ledger.Ended && !alert.Open() && time.Since(alert.Now.Ended) > tooLate {
		s.Skip(next.Key)
		return nil
	}
	if !r.Limiter.Allow() || !s.SaveBefore(ctx, alert, due) {
		return &delivery.Retry{After: time.Minute / perMinute}
	}
	body, err := json.Marshal(r.request(alert, next))
	if err != nil {
		return err
	}
	err = post.JSON(ctx, r.cfg.PagerDuty.APIURL, nil, body, "check pagerduty.routing_key and pagerduty.api_url")
	if err == nil {
		s.Delivered(ledger.Receipt{Keys: []string{next.Key}})
	}
	// A drill is kept, so that it is not reported as taken.
	if reason := r.finalRejection(err); reason != nil && !next.Facts.Drill {
		s.GiveUp(next, reason)
		return nil
	}
	return err
}

// finalRejection returns why PagerDuty will never take an event, or nil. It also
// answers 400 to a bad key, which an operator can correct.
func (r *Receiver) finalRejection(err error) error {
	status, ok := errors.AsType[*post.StatusError](err)
	if !ok || status.Code != http.StatusBadRequest || strings.Contains(strings.ToLower(status.Body), "routing") {
		return nil
	}
	var answer struct{ Errors []string }
	_ = json.Unmarshal([]byte(status.Body), &answer) // without them, the status is the reason
	reasons := strings.ReplaceAll(strings.Join(answer.Errors, "; "), r.cfg.PagerDuty.RoutingKey.Reveal(), "[key]")
	return fmt.Errorf("%w: %s", status, cmp.Or(ledger.Clip(humanize.Line(reasons), 200), "no reason given"))
}

type request struct {
	RoutingKey string  `json:"routing_key"`
	Action     string  `json:"event_action"`
	DedupKey   string  `json:"dedup_key"`
	Payload    payload `json:"payload,omitzero"`
	Links      []link  `json:"links,omitempty"`
}

type payload struct {
	Summary   string            `json:"summary"`
	Source    string            `json:"source"`
	Severity  string            `json:"severity"`
	Timestamp time.Time         `json:"timestamp"`
	Component string            `json:"component"`
	Group     string            `json:"group,omitempty"`
	Class     string            `json:"class,omitempty"`
	Details   map[string]string `json:"custom_details"`
}

type link struct {
	Href string `json:"href"`
	Text string `json:"text"`
}

func (r *Receiver) request(alert *ledger.Alert, next ledger.Reply) request {
	req := request{RoutingKey: r.cfg.PagerDuty.RoutingKey.Reveal(), Action: "resolve", DedupKey: "blindspot-" + describe.ID(alert)}
	if next.Kind == ledger.Ended {
		return req
	}
	f := next.Facts
	summary := strings.TrimSpace(describe.Summary(f) + ". " + f.Cause)
	if !alert.Open() {
		summary = "Late alert, already over: " + summary
	}
	// Both severities are urgent by default, because PagerDuty keeps the one that opened an alert.
	severity := "error"
	if f.NeedsPeople() {
		severity = "critical"
	}
	req.Action, req.Payload = "trigger", payload{
		Summary: ledger.Clip(summary, maxSummary), Source: cmp.Or(f.Database, "blindspot"), Severity: severity, Timestamp: f.Since,
		Component: f.Queue, Group: f.Environment, Class: string(f.Code), Details: describe.Details(f),
	}
	if runbook := describe.Runbook(r.cfg, alert); runbook != "" {
		req.Links = []link{{Href: runbook, Text: "Runbook"}}
	}
	return req
}
