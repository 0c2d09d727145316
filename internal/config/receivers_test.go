package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

func TestReceivers(t *testing.T) {
	cfg, err := config.Parse("b.yaml", []byte(`
environment: eu/production
pagerduty: {routing_key: hunter2, states: "Blind, partial"}
alertmanager: {url: ["http://a:9093", "http://me:hunter2@b/prefix/", "http://c/api/v2/alerts"]}
webhook: {url: "http://d/hunter2", secret: whsec_aHVudGVyMiBodW50ZXIyIGh1bnRlcjIg}`))
	if err != nil {
		t.Fatal(err)
	}
	urls := []config.Secret{"http://a:9093/api/v2/alerts", "http://me:hunter2@b/prefix/api/v2/alerts", "http://c/api/v2/alerts"}
	if !slices.Equal(cfg.Alertmanager.URLs, urls) || !slices.Equal(cfg.PagerDuty.States, []event.Status{event.Blind, event.Partial}) ||
		len(cfg.Webhook.States) != 4 || cfg.Webhook.Key != "hunter2 hunter2 hunter2 " || len(cfg.Receivers()) != 3 || cfg.Environment != "eu/production" {
		t.Errorf("got %+v", cfg)
	}
	if printed := fmt.Sprintf("%+v %#v", cfg, cfg); strings.Contains(printed, "hunter2") {
		t.Errorf("a secret shows in %s", printed)
	}
}

func TestAReceiversErrorsNameTheKeyAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"environment: <!hunter2>":                       "environment: must be a name",
		"pagerduty: {}":                                 "pagerduty.routing_key: is missing",
		"pagerduty: {routing_key: 'http://hunter2'}":    "is not a routing key",
		"pagerduty: {routing_key: k, states: [stall]}":  `did you mean "stalled"?`,
		"pagerduty: {routing_key: k, states: []}":       "states: is empty",
		"alertmanager: {url: 'hunter2:9093'}":           "alertmanager.url: must be a URL",
		"alertmanager: {url: ['']}":                     "alertmanager.url: is empty",
		"alertmanager: {url: []}":                       "alertmanager.url: is missing",
		"webhook: {url: 'http://a/hunter2'}":            "webhook.secret: is missing; make one",
		"webhook: {url: 'http://a/', secret: hunter2x}": "must be whsec_",
	} {
		if _, err := config.Parse("b.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

func TestOnlyCommandsThatAlertNeedTheReceiversVariables(t *testing.T) {
	path := filepath.Join(t.TempDir(), "b.yaml")
	text := "environment: ${NO_A}\npagerduty: {routing_key: ${NO_B}}\nalertmanager: {url: ${NO_C}}\nwebhook: {url: ${NO_D}, secret: ${NO_E}, states: ${NO_F}}"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if cfg, err := config.LoadFor(path, config.Store); err != nil || len(cfg.Receivers()) != 3 {
		t.Errorf("got %+v, %v", cfg, err)
	}
	if _, err := config.LoadFor(path, config.Alerts); err == nil {
		t.Error("a missing variable went unnoticed")
	}
}
