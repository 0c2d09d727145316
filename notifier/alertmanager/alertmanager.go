// Package alertmanager sends alerts to Prometheus Alertmanager's API v2.
package alertmanager

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/describe"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/internal/post"
)

const (
	// repeatEvery is short, because an Alertmanager that restarts has forgotten every alert.
	repeatEvery = 15 * time.Second
	// lifetime is long, so that an outage of blindspot or NATS does not pass for a recovery.
	lifetime = time.Hour
	// stragglers is how long the other members of a cluster get, once one has taken the alerts.
	stragglers = time.Second
	// batchSize keeps a request within the 1 MB that proxies commonly allow.
	batchSize = 100
)

// Receiver implements delivery.Receiver.
type Receiver struct {
	cfg     *config.Config
	log     *slog.Logger
	failing []bool // by member of the cluster
}

// New returns the receiver for cfg.Alertmanager.
func New(cfg *config.Config, log *slog.Logger) *Receiver {
	return &Receiver{cfg: cfg, log: log, failing: make([]bool, len(cfg.Alertmanager.URLs))}
}

// Name implements delivery.Receiver.
func (*Receiver) Name() string { return "Alertmanager" }

// Suffix implements delivery.Receiver.
func (*Receiver) Suffix() string { return "-alertmanager" }

// States implements delivery.Filtering.
func (r *Receiver) States() []event.Status { return r.cfg.Alertmanager.States }

// RepeatEvery implements delivery.Repeating.
func (*Receiver) RepeatEvery() time.Duration { return repeatEvery }

// Send implements delivery.Receiver. It sends the next news of many alerts at once.
func (r *Receiver) Send(ctx context.Context, s *delivery.Sender, due []ledger.Alert) error {
	if len(due) == 0 {
		return r.repeat(ctx, s)
	}
	var alerts []alert
	var keys []string
	save := false
	for _, a := range due[:min(len(due), batchSize)] {
		next := a.Next()
		if !describe.IsNews(next) {
			s.Skip(next.Key)
			continue
		}
		alerts, keys, save = append(alerts, r.alert(&a, next.Facts)), append(keys, next.Key), save || a.NeedsSave()
	}
	if save && !s.Save(ctx) {
		return &delivery.Retry{After: time.Second}
	}
	if err := r.post(ctx, alerts); err != nil {
		return err
	}
	for _, key := range keys {
		s.Delivered(ledger.Receipt{Keys: []string{key}})
	}
	return nil
}

// repeat sends again every alert that has been delivered, with its latest counts.
// Those that have just ended are among them, for a member of the cluster that missed the end.
func (r *Receiver) repeat(ctx context.Context, s *delivery.Sender) error {
	var alerts []alert
	s.View(func(l *ledger.Ledger) {
		for _, a := range l.Alerts {
			if a.Opening == nil && !l.OnlyDrills && (a.Open() || len(a.Replies) == 0) {
				alerts = append(alerts, r.alert(a, a.Now))
			}
		}
	})
	for batch := range slices.Chunk(alerts, batchSize) {
		if err := r.post(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// post sends alerts to every member of the cluster. One that takes them is enough to notify people.
func (r *Receiver) post(ctx context.Context, alerts []alert) error {
	body, err := json.Marshal(alerts)
	if err != nil || len(alerts) == 0 {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failures := make([]error, len(r.failing))
	var members sync.WaitGroup
	for i, target := range r.cfg.Alertmanager.URLs {
		members.Go(func() {
			failures[i] = post.JSON(ctx, target, nil, body, "check alertmanager.url and the login in it")
			if failures[i] == nil {
				time.AfterFunc(stragglers, cancel)
			}
		})
	}
	members.Wait()
	if !slices.Contains(failures, nil) {
		return failures[0]
	}
	for i, err := range failures {
		if err != nil && !r.failing[i] {
			r.log.Warn("one Alertmanager is not taking alerts; another is", "position", i+1, "error", err)
		}
		r.failing[i] = err != nil
	}
	return nil
}

type alert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
}

// alert keeps whatever can change out of the labels, since they are the alert's identity.
func (r *Receiver) alert(a *ledger.Alert, f ledger.Facts) alert {
	out := alert{
		Labels:      map[string]string{"alertname": "BlindspotIncident", "severity": "critical", "incident": describe.ID(a)},
		Annotations: describe.Details(f),
		StartsAt:    f.Opened, EndsAt: time.Now().Add(lifetime),
	}
	for _, name := range []string{"environment", "database", "queue"} {
		if value := out.Annotations[name]; value != "" {
			out.Labels[name] = value
		}
		delete(out.Annotations, name)
	}
	delete(out.Annotations, "incident")
	switch a.Topic() {
	case ledger.Heartbeats:
		out.Labels["alertname"] = "BlindspotUnwatched"
	case ledger.Drills:
		out.Labels["drill"] = "true"
	}
	out.Annotations["summary"] = describe.Summary(f)
	if f.Cause != "" {
		out.Annotations["description"] = f.Cause
		delete(out.Annotations, "cause")
	}
	if runbook := describe.Runbook(r.cfg, a); runbook != "" {
		out.Annotations["runbook_url"] = runbook
	}
	if f.Over() {
		out.EndsAt = f.Ended
	}
	// Alertmanager rejects an end before the start, which the clocks of two detectors can give.
	if out.EndsAt.Before(out.StartsAt) {
		out.StartsAt = out.EndsAt
	}
	return out
}
