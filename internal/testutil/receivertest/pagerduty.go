package receivertest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"
)

// RoutingKey is the only key that the stand-in for PagerDuty takes.
const RoutingKey = "0123456789abcdef0123456789secret"

// PagerDuty stands in for the Events API v2. It keeps to the documented rate,
// and a request that breaks another limit fails the test.
type PagerDuty struct {
	server
	alerts []Page
	recent []time.Time
}

// Page is one alert in PagerDuty.
type Page struct {
	DedupKey string
	Triggers []Trigger // the first opened it
	Resolved bool
}

// Trigger is the payload of a trigger event.
type Trigger struct {
	Summary, Source, Severity, Component, Group string
	Details                                     map[string]string `json:"custom_details"`
}

// NewPagerDuty starts a stand-in that lasts as long as the test.
func NewPagerDuty(t testing.TB) *PagerDuty {
	p := &PagerDuty{}
	p.start(t, "/v2/enqueue", p.take)
	return p
}

// Config returns the block that sends alerts to the stand-in.
func (p *PagerDuty) Config() string {
	return fmt.Sprintf("pagerduty: {routing_key: %s, api_url: %q}\n", RoutingKey, p.url)
}

// Pages returns the alerts, in the order in which they opened.
func (p *PagerDuty) Pages() []Page {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.alerts)
}

func (p *PagerDuty) take(_ *http.Request, body []byte) (int, string) {
	var e struct {
		RoutingKey string `json:"routing_key"`
		Action     string `json:"event_action"`
		DedupKey   string `json:"dedup_key"`
		Payload    Trigger
	}
	err := json.Unmarshal(body, &e)
	if err == nil && e.RoutingKey != RoutingKey {
		return http.StatusBadRequest, "Invalid routing key"
	}
	p.recent = append(slices.DeleteFunc(p.recent, func(at time.Time) bool { return time.Since(at) > time.Minute }), time.Now())
	if len(p.recent) > 120 {
		return http.StatusTooManyRequests, ""
	}
	trigger := e.Action == "trigger"
	for violation, is := range map[string]bool{
		"is not JSON":             err != nil,
		"is over 512 KB":          len(body) > 512_000,
		"has an unknown action":   !trigger && e.Action != "resolve",
		"has a bad dedup_key":     e.DedupKey == "" || len(e.DedupKey) > 255,
		"has a bad summary":       trigger && (e.Payload.Summary == "" || len(e.Payload.Summary) > 1024),
		"has no source":           trigger && e.Payload.Source == "",
		"has an unknown severity": trigger && !slices.Contains([]string{"critical", "error", "warning", "info"}, e.Payload.Severity),
	} {
		if is {
			p.t.Errorf("a request to PagerDuty %s: %.500s", violation, body)
			return http.StatusBadRequest, `{"status":"invalid event"}`
		}
	}
	open := slices.IndexFunc(p.alerts, func(a Page) bool { return a.DedupKey == e.DedupKey && !a.Resolved })
	switch {
	case trigger && open < 0: // also after a resolve
		p.alerts = append(p.alerts, Page{DedupKey: e.DedupKey, Triggers: []Trigger{e.Payload}})
	case trigger:
		p.alerts[open].Triggers = append(slices.Clip(p.alerts[open].Triggers), e.Payload)
	case open >= 0:
		p.alerts[open].Resolved = true
	}
	return http.StatusAccepted, `{"status":"success"}`
}
