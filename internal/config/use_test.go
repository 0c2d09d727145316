package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// everyKey has a variable in place of the value of each setting, a line each.
var everyKey = []struct {
	line, value string
	use         config.Use
}{
	{"database: %s", "postgres://watcher@db/app", config.Database},
	{"listen_url: postgres://watcher:%s@db/app", "secret", config.Detector},
	{"data_dir: %s", "/data", config.Detector},
	{"interval: %s", "1s", config.Detector},
	{"settle: %s", "1s", config.Probes},
	{"recover_after: %s", "1s", config.Detector},
	{"unknown_after: %s", "1s", config.Probes},
	{"probe_timeout: %s", "1s", config.Probes},
	{"http: %s", ":9470", config.Health},
	{"ping_url: %s", "https://ping.example", config.Health},
	{"nats:\n  url: [%s]", "nats://a", config.Store},
	{"  creds: %s", "a.creds", config.Store},
	{"  prefix: %s", "watch", config.Store},
	{"  replicas: %s", "3", config.Store},
	{"  max_bytes: %s", "1GiB", config.Store},
	{"  tls:\n    cert: %s", "cert.pem", config.Store},
	{"    key: %s", "key.pem", config.Store},
	{"slack:\n  token: %s", "xoxb-1", config.Alerts},
	{"  channel: %s", "#ops", config.Alerts},
	{"  mention: %s", "@here", config.Alerts},
	{"queues:\n- name: %s", "mail", config.Everything},
	{"  table: %s", "mail", config.Probes},
	{"  pending: tenant = '%s'", "a", config.Probes},
	{"  paused: %s", "held", config.Probes},
	{"  claim: %s", "delete", config.Probes},
	{"  key: [%s]", "id", config.Probes},
	{"  reads: %s", "mail_view", config.Probes},
	{"  canary_row: %s", "id = 0", config.Probes},
	{"  claim_function: %s", "take", config.Probes},
	{"  writes: [%s]", "a = 1", config.Probes},
	{"  needs:\n  - %s", "invoices", config.Probes},
	{"  - table: %s", "accounts", config.Probes},
	{"    settings: {app.tenant: {column: %s}}", "tenant", config.Probes},
	{"  observe: %s", "no", config.Triggers},
	{"  canary_roles: %s", "anon", config.Triggers},
	{"  notify: %s", "no", config.Triggers},
	{"  stalled_after: %s", "1h", config.Detector},
	{"  slack: {runbook: %s}", "https://wiki.example", config.Alerts},
	{"  worker:\n    url: %s", "postgres://worker@db/app", config.WorkerLogin},
	{"    settings: {app.tenant: %s}", "a", config.Probes},
	{"- table: %s", "jobs", config.Everything}, // it names the queue
	{"  pending: %s", "true", config.Probes},
	{"  database: %s", "postgres://watcher@db/other", config.Database},
	{"  worker: {role: %s}", "worker", config.Probes},
}

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "b.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAVariableIsNeededOnlyWhereItsSettingIsUsed(t *testing.T) {
	var text string
	var lines []int
	for i, key := range everyKey {
		t.Setenv(fmt.Sprint("V", i), key.value)
		text += fmt.Sprintf(key.line, fmt.Sprintf("${V%d}", i)) + "\n"
		lines = append(lines, strings.Count(text, "\n"))
	}
	path := writeConfig(t, text)
	for i, key := range everyKey {
		name := fmt.Sprint("V", i)
		t.Setenv(name, "")
		for use := config.QueueNames; use <= config.Health; use <<= 1 {
			cfg, err := config.LoadFor(path, use)
			switch {
			case use&key.use != 0:
				if err == nil || !strings.HasPrefix(err.Error(), fmt.Sprintf("%s:%d: ", path, lines[i])) || !strings.Contains(err.Error(), "${"+name+"} is empty") {
					t.Errorf("%q, which use %b needs, gave %v", key.line, use, err)
				}
			case err != nil:
				t.Errorf("%q, which use %b does not need, gave %v", key.line, use, err)
			case !cfg.Slack.Enabled() || cfg.Queues[0].Name != "mail" || cfg.Queues[1].Name != "jobs":
				t.Errorf("without %q, use %b gave %+v", key.line, use, cfg)
			}
		}
		t.Setenv(name, key.value)
	}
}

func TestTheEmbeddedServerNeedsDataDir(t *testing.T) {
	_, err := config.LoadFor(writeConfig(t, "data_dir: ${NOT_SET_ANYWHERE}"), config.Store)
	if err == nil || !strings.Contains(err.Error(), "b.yaml:1: data_dir: ${NOT_SET_ANYWHERE} is not set") {
		t.Errorf("got %v", err)
	}
}

func TestAnUnusedLoginThatLacksAVariableIsEmpty(t *testing.T) {
	cfg, err := config.LoadFor(writeConfig(t, strings.Replace(minimal, "postgres://watcher@db/app", "host=${NOT_SET_ANYWHERE}", 1)), config.Store)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, cfg.Queues[0].Database.Reveal(), "")
}

func TestAnUnusedSettingIsStillChecked(t *testing.T) {
	path := writeConfig(t, "slack:\n  webhook_url: ${NOT_SET_ANYWHERE}\n  mention: '@alice'")
	if _, err := config.LoadFor(path, config.Database); err == nil || !strings.Contains(err.Error(), "b.yaml:3: slack.mention") {
		t.Errorf("got %v", err)
	}
}
