package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Each command is run with one variable empty. If it does not need that one, it
// gets as far as the error on the file's last line, and so connects to nothing.
func TestACommandNeedsOnlyTheVariablesThatItUses(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "blindspot.yaml")
	text := `database: ${DATABASE_URL}
listen_url: ${LISTEN_URL}
ping_url: ${PING_URL}
data_dir: ${DATA_DIR}
slack: {token: ${SLACK_BOT_TOKEN}, channel: ops}
queues:
  - {table: jobs, pending: "true", worker: {url: ${WORKER_URL}}}
  - {table: jobs}
`
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	values := map[string]string{
		"DATABASE_URL": "host=" + dir, "LISTEN_URL": "host=" + dir, "WORKER_URL": "host=" + dir,
		"PING_URL": "http://127.0.0.1/", "DATA_DIR": dir, "SLACK_BOT_TOKEN": "xoxb-1",
	}
	for name, value := range values {
		t.Setenv(name, value)
	}
	for command, needs := range map[string]string{
		"check":               "DATABASE_URL WORKER_URL",
		"audit":               "DATABASE_URL WORKER_URL",
		"install":             "DATABASE_URL WORKER_URL",
		"uninstall":           "DATABASE_URL",
		"run":                 "DATABASE_URL WORKER_URL LISTEN_URL PING_URL DATA_DIR SLACK_BOT_TOKEN",
		"run --only detector": "DATABASE_URL WORKER_URL LISTEN_URL PING_URL DATA_DIR",
		"run --only notifier": "PING_URL DATA_DIR SLACK_BOT_TOKEN",
		"status":              "DATA_DIR DATABASE_URL",
		"drill":               "DATA_DIR SLACK_BOT_TOKEN",
		"silence jobs":        "DATA_DIR",
		"replay":              "DATA_DIR",
		"incidents":           "DATA_DIR",
		"postmortem":          "DATA_DIR",
	} {
		for name, value := range values {
			t.Setenv(name, "")
			want := "blindspot.yaml:8: pending: is missing"
			if slices.Contains(strings.Fields(needs), name) {
				want = "${" + name + "} is empty"
			}
			ran := blindspot(t, append(strings.Fields(command), "--config", path)...)
			if ran.status != exitCannotTell || !strings.Contains(ran.stderr, want) {
				t.Errorf("%s without %s: want %q, got %+v", command, name, want, ran)
			}
			t.Setenv(name, value)
		}
	}
}
