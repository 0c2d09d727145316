package config

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
)

const (
	maxAlertmanagers = 10
	minSigningKey    = 24 // bytes, as Standard Webhooks requires
)

var (
	environmentName = regexp.MustCompile(`^[A-Za-z0-9][\w./-]{0,62}$`)
	routingKey      = regexp.MustCompile(`^[\w-]+$`)

	incidentStates = []string{string(event.Blind), string(event.Partial), string(event.Stalled), string(event.Unknown)}
)

// PagerDuty is an integration of the Events API v2.
type PagerDuty struct {
	RoutingKey Secret
	APIURL     Secret
	States     []event.Status // that open an alert
}

// Alertmanager is one Prometheus Alertmanager, or each member of a cluster.
type Alertmanager struct {
	URLs   []Secret       // of the endpoint that takes alerts
	States []event.Status // that open an alert
}

// Webhook is an endpoint that takes events, as Standard Webhooks describes.
type Webhook struct {
	URL    Secret
	Key    Secret         // the bytes that sign a request
	States []event.Status // that open an alert
}

// Enabled reports whether the config has this receiver.
func (p PagerDuty) Enabled() bool { return p.RoutingKey != "" }

// Enabled reports whether the config has this receiver.
func (a Alertmanager) Enabled() bool { return len(a.URLs) > 0 }

// Enabled reports whether the config has this receiver.
func (w Webhook) Enabled() bool { return w.URL != "" }

// Receivers returns the keys of the receivers that the config has, such as "slack".
func (c *Config) Receivers() []string {
	var keys []string
	add := func(key string, enabled bool) {
		if enabled {
			keys = append(keys, key)
		}
	}
	add("slack", c.Slack.Enabled())
	add("pagerduty", c.PagerDuty.Enabled())
	add("alertmanager", c.Alertmanager.Enabled())
	add("webhook", c.Webhook.Enabled())
	return keys
}

func readEnvironment(v value) string {
	name := v.text()
	if name != "" && !environmentName.MatchString(name) {
		v.failf("must be a name such as production or eu-staging, of up to 63 letters, digits and . _ / -")
	}
	return name
}

func readPagerDuty(v value) PagerDuty {
	if !v.set() {
		return PagerDuty{}
	}
	b := v.block(pagerDutyKeys)
	const advice = "use the integration key of an Events API v2 integration"
	p := PagerDuty{
		RoutingKey: Secret(b.get("routing_key").matching(routingKey, "", "is not a routing key; "+advice)),
		APIURL:     Secret(cmp.Or(b.get("api_url").webURL(), "https://events.pagerduty.com/v2/enqueue")),
		States:     readStates(b.get("states")),
	}
	if !p.Enabled() {
		b.get("routing_key").failf("is missing; %s", advice)
	}
	return p
}

func readAlertmanager(v value) Alertmanager {
	if !v.set() {
		return Alertmanager{}
	}
	const endpoint, advice = "/api/v2/alerts", "give Alertmanager's address, such as http://alerts:9093, or a list of them for a cluster"
	b := v.block(alertmanagerKeys)
	a := Alertmanager{States: readStates(b.get("states"))}
	for _, item := range b.get("url").list() {
		address := item.webURL()
		if address == "" {
			item.failf("is empty; %s", advice)
		}
		if u, err := url.Parse(address); err == nil {
			u.Path = strings.TrimSuffix(strings.TrimSuffix(u.Path, "/"), endpoint) + endpoint
			address = u.String()
		}
		a.URLs = append(a.URLs, Secret(address))
	}
	if !a.Enabled() {
		b.get("url").failf("is missing; %s", advice)
	} else if len(a.URLs) > maxAlertmanagers {
		b.get("url").failf("lists more than %d addresses", maxAlertmanagers)
	}
	return a
}

func readWebhook(v value) Webhook {
	if !v.set() {
		return Webhook{}
	}
	const advice = "make one with `echo whsec_$(openssl rand -base64 32)`"
	b := v.block(webhookKeys)
	w := Webhook{URL: Secret(b.get("url").webURL()), States: readStates(b.get("states"))}
	if !w.Enabled() {
		b.get("url").failf("is missing; give the address to which events are posted")
	}
	secret := b.get("secret")
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret.text(), "whsec_"))
	switch {
	case !secret.set():
		secret.failf("is missing; %s", advice)
	case err != nil || len(key) < minSigningKey:
		secret.failf("must be whsec_ and the base64 of at least %d random bytes; %s", minSigningKey, advice)
	}
	w.Key = Secret(key)
	return w
}

// readStates returns every state of an incident if v is not set.
func readStates(v value) []event.Status {
	var states []event.Status
	for _, word := range v.words() {
		name := strings.ToLower(word.text)
		if !slices.Contains(incidentStates, name) {
			word.failf("is not the state of an incident; %s", suggest(name, incidentStates))
		}
		states = append(states, event.Status(name))
	}
	if !v.set() {
		return []event.Status{event.Blind, event.Partial, event.Stalled, event.Unknown}
	}
	if len(states) == 0 {
		v.failf("is empty, so no alert would be sent; list some of %s, or leave it out", strings.Join(incidentStates, ", "))
	}
	return states
}
