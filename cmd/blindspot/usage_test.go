package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// offlineConfig writes a config for commands that touch no database, and returns its flag.
func offlineConfig(t *testing.T, top string) string {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "blindspot.yaml")
	text := fmt.Sprintf("database: host=%s\ndata_dir: data\n%squeues:\n  - %s\n", dir, top, testbed.Queue)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--config=" + path
}

func TestCompletionOffersNamesAndNoFiles(t *testing.T) {
	t.Parallel()
	config := offlineConfig(t, "")
	for words, want := range map[string]string{
		"silence": "jobs", "drill": "jobs", "replay --queue": "jobs", "incidents --queue": "jobs",
		"check --preset": "river", "audit --preset": "pgmq", "postmortem --format": "html", "run --only": "notifier",
	} {
		args := append([]string{"__complete", config}, strings.Fields(words)...)
		blindspot(t, append(args, "")...).expect(t, 0, want+"\n", "NoFileComp")
	}
	blindspot(t, "__complete", "--config=no-such.yaml", "silence", "").expect(t, 0, "NoFileComp")
}

func TestADrillBeforeTheFirstRunSaysThatNothingIsKept(t *testing.T) {
	t.Parallel()
	_, slackConfig := startSlack(t)
	config := offlineConfig(t, slackConfig)
	ran := blindspot(t, "drill", "--timeout", "1 min", config).expect(t, 0, "events are not kept", "Slack took the recovery")
	if strings.Contains(ran.stdout, "stored") {
		t.Errorf("it claims to have stored something:\n%s", ran.stdout)
	}
}

func TestAnErrorThatQueuesShareIsSaidOnce(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	queues := []string{`{table: jbos, pending: "true", worker: {role: worker}}`}
	for i := range 30 {
		queues = append(queues, fmt.Sprintf(`{name: q%d, database: %q, table: jobs, pending: "true", worker: {role: worker}}`, i, bed.URL("nobody")))
	}
	bed.Config(t, "probe_timeout: 20s", queues...)
	for _, command := range []string{"check", "audit"} {
		ran := blindspot(t, command, "--config", bed.Path()).expect(t, exitCannotTell, "no table jbos", "queue q0: ", "29 other queues: q1, q2", "9 more")
		if strings.Count(ran.stderr, "refuses the watcher's login") != 1 {
			t.Errorf("%s said:\n%s", command, ran.stderr)
		}
	}
}
