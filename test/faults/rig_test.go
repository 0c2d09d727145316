//go:build faults && linux

package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/receivertest"
)

// Every rig has these queues. The application works on jobs and control, and
// nothing is ever done to control.
const (
	jobs    = "jobs"
	control = "control"
)

const (
	probeTimeout = 2 * time.Second // blindspot's default
	interval     = 500 * time.Millisecond
)

// layout is how blindspot is deployed.
type layout struct {
	brokers   int      // none embeds NATS
	instances int      // default: one
	queues    []string // besides jobs and control
	// elsewhere are queues on a second PostgreSQL server.
	elsewhere  []string
	route      route
	smallDisks bool
}

// route is how blindspot reaches PostgreSQL.
type route int

const (
	byProxy     route = iota
	byMultiHost       // its URLs name a standby, and then the primary
	byTCP
	bySocket
)

// rig is a deployment, the truth about its queues, and what it has told the world.
type rig struct {
	t         *testing.T
	binary    string
	db, far   *database
	layout    layout
	standby   *pgserver.Postgres
	queues    []string
	brokers   []*broker
	instances []*instance
	slack     *slackfake.Server
	pager     *receivertest.PagerDuty
	hook      *receivertest.Webhook
	store     *store
	truth     truth
	tasks     sync.WaitGroup
	timeline  []string
}

// start deploys blindspot, and returns once it watches every queue.
func start(t *testing.T, l layout) *rig {
	t.Helper()
	r := prepare(t, l)
	for _, c := range r.instances {
		c.start()
		r.await("an instance to start", func() bool { return c.get("/healthz") == "ok\n" })
	}
	r.awaitRecovery()
	return r
}

// prepare starts everything but blindspot. It makes the test parallel.
func prepare(t *testing.T, l layout) *rig {
	t.Helper()
	t.Parallel()
	binary, err := blindspot()
	must(t, err)
	r := &rig{t: t, layout: l, binary: binary, db: newDatabase(t, append([]string{jobs, control}, l.queues...)...)}
	r.queues, r.store, r.brokers = slices.Concat(r.db.queues, l.elsewhere), &store{rig: r}, startBrokers(t, l.brokers, l.smallDisks)
	if l.elsewhere != nil {
		r.far = newDatabase(t, l.elsewhere...)
	}
	if l.route == byMultiHost {
		r.standby = r.db.startStandby()
	}
	r.slack, err = slackfake.Start(slackfake.Options{})
	must(t, err)
	t.Cleanup(r.slack.Close)
	r.pager, r.hook = receivertest.NewPagerDuty(t), receivertest.NewWebhook(t)
	for range cmp.Or(l.instances, 1) {
		r.instances = append(r.instances, r.configure())
	}
	for _, d := range r.databases() {
		r.install(d)
	}
	r.tasks.Go(func() { r.db.runApplication(t.Context(), []string{jobs, control}) })
	t.Cleanup(func() {
		r.tasks.Wait()
		r.keepEvidence()
		r.store.close()
	})
	return r
}

func (r *rig) databases() []*database {
	if r.far == nil {
		return []*database{r.db}
	}
	return []*database{r.db, r.far}
}

func (r *rig) databaseOf(queue string) *database {
	if slices.Contains(r.db.queues, queue) {
		return r.db
	}
	return r.far
}

type object = map[string]any

func (r *rig) login(d *database, role string) string {
	hosts, server := d.link.host(), d.primary.Load()
	switch r.layout.route {
	case byTCP:
		return server.TCPURL(role, pgserver.Superuser)
	case bySocket:
		return server.URL(role, pgserver.Superuser)
	case byMultiHost:
		hosts = fmt.Sprintf("127.0.0.1:%d,127.0.0.1:%d", r.standby.Port, server.Port)
	}
	return "postgres://" + role + "@" + hosts + "/postgres?sslmode=disable"
}

// queueSettings gives each queue a Slack channel of its own. A database's second queue is
// probed by the worker's own login, and the others by probe function.
func (r *rig) queueSettings(databases ...*database) (queues []object) {
	for _, d := range databases {
		for i, queue := range d.queues {
			worker := object{"role": "worker"}
			if i == 1 {
				worker = object{"url": r.login(d, "worker")}
			}
			queues = append(queues, object{
				"table": queue, "pending": "status = 'pending'", "stalled_after": 0, "slack": object{"channel": "#" + queue},
				"database": r.login(d, "watcher"), "worker": worker,
			})
		}
	}
	return queues
}

func (r *rig) writeConfig(settings object) string {
	settings["slack"] = object{"token": slackfake.Token, "channel": "#ops", "api_url": r.slack.APIURL()}
	settings["pagerduty"] = object{"routing_key": receivertest.RoutingKey, "api_url": r.pager.URL()}
	settings["webhook"] = object{"url": r.hook.URL(), "secret": receivertest.WebhookSecret}
	text, err := json.MarshalIndent(settings, "", "  ")
	must(r.t, err)
	path := filepath.Join(r.t.TempDir(), "blindspot.yaml")
	must(r.t, os.WriteFile(path, text, 0o600))
	return path
}

func (r *rig) configure() *instance { return r.configureFor(r.databases()...) }

func (r *rig) configureFor(databases ...*database) *instance {
	c := &instance{rig: r, disk: newDisk(r.t, r.layout.smallDisks), http: freeAddress(r.t)}
	settings := object{
		"data_dir": c.disk.dir, "http": c.http, "queues": r.queueSettings(databases...),
		"interval": interval.String(), "recover_after": "1s", "unknown_after": "3s", "flap_detection": false,
	}
	var urls []string
	for _, b := range r.brokers {
		link := newProxy(r.t, "tcp", b.address)
		c.links, urls = append(c.links, link), append(urls, "nats://"+link.host())
		settings["nats"] = object{"url": urls, "replicas": len(urls)}
	}
	c.config = r.writeConfig(settings)
	return c
}

func (r *rig) install(d *database) {
	config := r.writeConfig(object{"data_dir": r.t.TempDir(), "queues": r.queueSettings(d)})
	install := spawn(r.t, r.binary, "install", "--config", config, "--admin", d.primary.Load().URL(pgserver.Superuser, pgserver.Superuser))
	if install.Wait() != 0 {
		r.t.Fatal(install.Stderr())
	}
}

func (r *rig) await(what string, cond func() bool) {
	r.t.Helper()
	if !eventually(r.t.Context(), cond) {
		r.t.Fatalf("waited %s for %s", patience, what)
	}
}

// awaitState returns a queue's last stored state, once it is the one wanted.
func (r *rig) awaitState(queue string, want event.Status) (state *event.State) {
	r.t.Helper()
	r.await(fmt.Sprintf("%s to be stored as %s", queue, want), func() bool {
		state = r.store.last(queue)
		return state.State == want && state.Open() != want.Healthy()
	})
	return state
}

// awaitObserved waits for an instance to log one more event of this phase.
func (r *rig) awaitObserved(c *instance, queue string, phase event.Phase, cause func()) {
	r.t.Helper()
	count := func() int {
		return len(slices.DeleteFunc(c.observations(), func(o observation) bool { return o.Queue != queue || o.Phase != phase }))
	}
	before := count()
	cause()
	r.await(fmt.Sprintf("an incident of %s to be logged as %s", queue, phase), func() bool { return count() > before })
}

// awaitRecovery waits until every instance says that all is well and has stored its
// events, and each queue has been probed afresh by its one leader.
func (r *rig) awaitRecovery() {
	r.t.Helper()
	since, lacking := time.Now(), ""
	if !eventually(r.t.Context(), func() bool { lacking = r.unrecovered(since); return lacking == "" }) {
		r.t.Fatalf("no recovery after %s: %s", patience, lacking)
	}
}

func (r *rig) unrecovered(since time.Time) string {
	leaders := map[string]int{}
	for i, c := range r.instances {
		m := c.metrics()
		if m["blindspot_healthy"] == 0 || m["blindspot_unstored_events"] > 0 {
			return fmt.Sprintf("instance %d has %v unstored events, and /healthz says %q", i, m["blindspot_unstored_events"], c.get("/healthz"))
		}
		for _, queue := range r.queues {
			if m.probedAt(queue).After(since) && m.of("notices_arriving", queue) == 1 {
				leaders[queue]++
			}
		}
	}
	for _, queue := range r.queues {
		if leaders[queue] != 1 {
			return fmt.Sprintf("%d instances probe %s and hear its notices", leaders[queue], queue)
		}
	}
	return ""
}

// leader returns the instance that leads a queue.
func (r *rig) leader(queue string) *instance {
	r.t.Helper()
	i := -1
	r.await("a leader of "+queue, func() bool {
		i = slices.IndexFunc(r.instances, func(c *instance) bool { return c.metrics().of("leader", queue) == 1 })
		return i >= 0
	})
	return r.instances[i]
}

// background runs a task until stop, which waits for it.
func (r *rig) background(task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan struct{})
	r.tasks.Go(func() { defer close(done); task(ctx) })
	return func() { cancel(); <-done }
}

func (r *rig) note(format string, args ...any) {
	r.timeline = append(r.timeline, clock(time.Now())+" "+fmt.Sprintf(format, args...))
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05.000") }

func (r *rig) keepEvidence() {
	if !r.t.Failed() || *keepDir == "" {
		return
	}
	files := map[string]string{"faults.txt": strings.Join(r.timeline, "\n"), "postgres.log": r.db.primary.Load().Log()}
	for i, c := range r.instances {
		files[fmt.Sprint("instance", i, ".log")] = c.log()
	}
	for _, b := range r.brokers {
		files[b.name+".log"] = b.Stderr()
	}
	for _, e := range r.store.events {
		line, _ := json.Marshal(e)
		files["events.jsonl"] += string(line) + "\n"
	}
	for _, m := range r.slack.Messages() {
		files["slack.txt"] += fmt.Sprintf("--- %s %s thread=%s %v\n%s\n", clock(m.At), m.Channel, m.ThreadTS, m.Metadata, m.Posted().Render())
	}
	dir := filepath.Join(*keepDir, r.t.Name())
	must(r.t, os.MkdirAll(dir, 0o700))
	for name, text := range files {
		must(r.t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	r.t.Log("evidence is in", dir)
}
