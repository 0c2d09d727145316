package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/adrg/xdg"
	"golang.org/x/text/encoding/unicode"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// minimal ends inside its queue, on line 5, so that a test can add keys to either.
const minimal = `database: postgres://watcher@db/app
queues:
  - table: public.jobs
    pending: status = 'pending'
    worker: {role: worker}
`

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parse(t fataler, text string) *config.Config {
	t.Helper()
	cfg, err := config.Parse("/etc/app/b.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return cfg
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// exported returns what other packages see of a queue, secrets included.
func exported(q config.Queue) map[string]any {
	fields := map[string]any{}
	for field, v := range reflect.ValueOf(q).Fields() {
		if field.IsExported() {
			fields[field.Name] = v.Interface()
		}
	}
	return fields
}

func TestDefaults(t *testing.T) {
	cfg := parse(t, minimal)
	equal(t, exported(cfg.Queues[0]), exported(config.Queue{
		Name: "jobs", Database: "postgres://watcher@db/app", ListenURL: "postgres://watcher@db/app",
		Table: "public.jobs", Pending: "status = 'pending'", Claim: []event.Command{event.Select, event.Update},
		Worker: config.Worker{Role: "worker"}, StalledAfter: 10 * time.Minute, Notify: true, Observe: true,
	}))
	cfg.Queues = nil
	equal(t, cfg, &config.Config{
		DataDir: filepath.Join(xdg.StateHome, "blindspot"), Interval: time.Second, Settle: 250 * time.Millisecond,
		RecoverAfter: 10 * time.Second, UnknownAfter: 30 * time.Second, ProbeTimeout: 2 * time.Second,
		NATS:  config.NATS{Prefix: "blindspot", Stream: "BLINDSPOT", Replicas: 1, Retention: 90 * 24 * time.Hour, MaxBytes: 1 << 30},
		Slack: config.Slack{APIURL: "https://slack.com/api/"},
	})
	for _, empty := range []string{"", "# nothing yet\n", "---\n", "queues:\nnats:\nslack:\n"} {
		equal(t, parse(t, empty), cfg)
	}
}

func TestEveryKey(t *testing.T) {
	t.Setenv("WORKER_URL", "postgres://worker@db/app\n")
	t.Setenv("TOKEN", "xoxb-1")
	cfg := parse(t, `
database: postgres://watcher@pool/app
listen_url: postgres://watcher@db/app
data_dir: state
interval: 1 min 30 s
settle: 0
recover_after: 1.5s
unknown_after: 1h0m0s
probe_timeout: 500ms
http: :9470
ping_url: https://ping.example/abc
queues:
  - name: mail
    table: '"App"."Mail jobs"'
    pending: true
    paused: where held;  -- on purpose
    claim: DELETE, for update
    worker: {url: ${WORKER_URL}, settings: {Role: anon, app.n: 007, app.none: "", app.tenant: {query: select id from tenants;}}}
    key: ['"a,b"', Id]
    reads: mail_view
    canary_row: id = 0
    canary_roles: anon
    stalled_after: 0
    notify: no
    observe: off
    slack:
      channel: #mail
      mention: [U0123ABCD, "<!subteam^S0123ABCD|@sre> @channel"]
  - {preset: PgBoss, database: "", worker: {role: '"Büro Läufer"'}, slack: {channel: , mention: "", runbook: }}
nats:
  url: [nats://a:4222, "b:4222"]
  creds: ../app.creds
  tls: {ca: /ca.pem, cert: cert.pem, key: key.pem}
  prefix: watch
  stream: WATCH
  replicas: 3
  retention: 30d
  max_bytes: 500 MB
slack:
  token: ${TOKEN}
  channel: "#ops"
  mention: "@here"
  runbook: https://wiki.example/a|b
  api_url: http://127.0.0.1:1/api
`)
	const runbook = "https://wiki.example/a%7Cb"
	equal(t, exported(cfg.Queues[0]), exported(config.Queue{
		Name: "mail", Database: "postgres://watcher@pool/app", ListenURL: "postgres://watcher@db/app",
		Table: `"App"."Mail jobs"`, Pending: "true", Paused: "held", Claim: []event.Command{event.Select, event.Update, event.Delete},
		Worker: config.Worker{
			URL:      "postgres://worker@db/app",
			Settings: map[string]string{"role": "anon", "app.n": "007", "app.none": ""},
			Tenants:  &config.Tenants{Setting: "app.tenant", Query: "select id from tenants"},
		},
		Key: []string{"a,b", "Id"}, Reads: "mail_view", CanaryRow: "id = 0", CanaryRoles: []string{"anon"},
		Slack: config.QueueSlack{Channel: "#mail", Mention: "<@U0123ABCD> <!subteam^S0123ABCD> <!channel>", Runbook: runbook},
	}))
	second := cfg.Queues[1]
	equal(t, []string{second.Name, second.Database.Reveal(), second.ListenURL.Reveal(), second.Worker.Role},
		[]string{"job_common", "postgres://", "postgres://", "Büro Läufer"})
	equal(t, second.Slack, config.QueueSlack{Channel: "#ops", Runbook: runbook})

	cfg.Queues = nil
	equal(t, cfg, &config.Config{
		DataDir: "/etc/app/state", Interval: 90 * time.Second, RecoverAfter: 1500 * time.Millisecond, UnknownAfter: time.Hour,
		ProbeTimeout: 500 * time.Millisecond, HTTP: ":9470", PingURL: "https://ping.example/abc",
		NATS: config.NATS{
			URL: "nats://a:4222,b:4222", Creds: "/etc/app.creds", TLS: config.TLS{CA: "/ca.pem", Cert: "/etc/app/cert.pem", Key: "/etc/app/key.pem"},
			Prefix: "watch", Stream: "WATCH", Replicas: 3, Retention: 30 * 24 * time.Hour, MaxBytes: 500e6,
		},
		Slack: config.Slack{
			Token: "xoxb-1", APIURL: "http://127.0.0.1:1/api/",
			QueueSlack: config.QueueSlack{Channel: "#ops", Mention: "<!here>", Runbook: runbook},
		},
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = minimal + "    canary_row: |\n      note = 'é'\n      and id = 0\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"BOM": "\uFEFF" + clean, "CRLF": crlf, "CR": strings.ReplaceAll(clean, "\n", "\r"), "UTF-16LE": little, "UTF-16BE": big,
		"tab after a colon": strings.ReplaceAll(clean, ": ", ":\t"), "no last newline": strings.TrimSpace(clean),
		"empty document after": clean + "---\n", "variable in a comment": clean + "# ${NOT_SET_ANYWHERE}\n",
	} {
		t.Run(name, func(t *testing.T) { equal(t, parse(t, text), parse(t, clean)) })
	}
}

func TestOwnKeysWinOverMergedOnes(t *testing.T) {
	cfg := parse(t, `
database: postgres://
x-first: &first {pending: first, worker: {role: worker}}
x-second: &second {pending: second, notify: false, table: never}
queues:
  - {table: a, <<: [*first, *second]}
  - {<<: *first, <<: *second, table: b}
`)
	for i, table := range []string{"a", "b"} {
		q := cfg.Queues[i]
		equal(t, []any{q.Table, q.Pending, q.Notify}, []any{table, "first", false})
	}
}

func TestDefaultNames(t *testing.T) {
	for table, want := range map[string]string{`App.JOBS`: "jobs", `a."Mail jobs.v2"`: "Mail_jobs_v2", `"待機"`: "queue"} {
		equal(t, parse(t, strings.Replace(minimal, "public.jobs", "'"+table+"'", 1)).Queues[0].Name, want)
	}
}

func TestLaterErrorsNameTheLine(t *testing.T) {
	q := parse(t, minimal).Queues[0]
	for key, line := range map[string]int{"database": 1, "listen_url": 1, "table": 3, "pending": 4, "worker.role": 5, "key": 3} {
		equal(t, q.Errorf(key, "is bad").Error(), fmt.Sprintf("/etc/app/b.yaml:%d: queue jobs: %s: is bad", line, key))
	}
}

func TestLoad(t *testing.T) {
	t.Chdir(t.TempDir())
	if _, err := config.Load("b.yaml"); err == nil || !strings.Contains(err.Error(), "blindspot init") {
		t.Errorf("got %v", err)
	}
	if err := os.WriteFile("b.yaml", []byte("data_dir: state"), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load("b.yaml")
	if err != nil {
		t.Fatal(err)
	}
	want, _ := filepath.Abs("state")
	equal(t, cfg.DataDir, want)
}

func TestFlagsMatchAFile(t *testing.T) {
	cfg, err := config.FromFlags(config.Flags{
		Table: "public.jobs", Pending: "note = '${KEPT}'", WorkerRole: "worker", Reads: "v",
		Claim: []string{"delete"}, Key: []string{"a", "b"}, Settings: []string{"app.x=a=b", "app.y="}, ProbeTimeout: "1 min",
	})
	if err != nil {
		t.Fatal(err)
	}
	file := parse(t, `
database: ""
queues:
  - table: public.jobs
    pending: note = '\${KEPT}'
    worker: {role: worker, settings: {app.x: a=b, app.y: ""}}
    reads: v
    claim: delete
    key: [a, b]
`)
	equal(t, exported(cfg.Queues[0]), exported(file.Queues[0]))
	equal(t, cfg.ProbeTimeout, time.Minute)
	equal(t, cfg.Queues[0].Errorf("worker.role", "is bad").Error(), "--worker-role: queue jobs: worker.role: is bad")
}

func TestFlagErrorsNameTheFlag(t *testing.T) {
	for want, flags := range map[string]config.Flags{
		"--table: is missing":                        {},
		"--pending: is missing":                      {Table: "jobs"},
		"--worker-url or --worker-role: is missing":  {Preset: "river"},
		"--worker-role: cannot go with --worker-url": {Preset: "river", WorkerRole: "w", WorkerURL: "postgres://"},
		"--database: is not a PostgreSQL login":      {Preset: "river", WorkerRole: "w", Database: "app"},
		"--setting: write name=value":                {Preset: "river", WorkerRole: "w", Settings: []string{"x"}},
		"--probe-timeout: is not a duration":         {Preset: "river", WorkerRole: "w", ProbeTimeout: "5"},
		"--claim: is not a command":                  {Preset: "river", WorkerRole: "w", Claim: []string{"insert"}},
	} {
		if _, err := config.FromFlags(flags); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
