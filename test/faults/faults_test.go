//go:build faults && linux

package faults

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// Each fault begins when it is called, and returns what heals it.

func (c *instance) kill() (heal func()) {
	c.Kill()
	return c.start
}

func (c *instance) stop() (heal func()) {
	// Before it has set up its handler, SIGTERM ends it as a kill does.
	if status := c.Stop(); status > 0 {
		c.rig.t.Errorf("SIGTERM ended blindspot with status %d", status)
	}
	return c.start
}

func (c *instance) freeze() (heal func()) { return freeze(c.rig, c.Process) }

func (c *instance) cutOffFromNATS() (heal func()) {
	var heals []func()
	for _, link := range c.links {
		heals = append(heals, link.halfOpen())
	}
	return all(heals...)
}

func (b *broker) kill() (heal func()) {
	b.Kill()
	return b.start
}

func (r *rig) killNATS() (heal func()) {
	var heals []func()
	for _, b := range r.brokers {
		heals = append(heals, b.kill())
	}
	return all(heals...)
}

var malformed = []string{
	"", "not JSON", `{"specversion":"1.0"}`,
	`{"specversion":"1.0","id":"x","type":"blindspot.state.v1","data":[]}`,
	`{"specversion":"1.0","id":"x","type":"blindspot.state.v1","data":{"seq":"many"}}`,
	`{"specversion":"1.0","id":"x","type":"blindspot.state.v1","data":{}}`,
	`{"specversion":"1.0","id":"x","type":"blindspot.state.v1","subject":"other","time":"2020-01-01T00:00:00Z","data":{"seq":1,"state":"idle"}}`,
}

func (r *rig) breakSlack(fault slackfake.Fault) (heal func()) {
	r.slack.Inject(fault)
	return r.slack.Heal
}

var slackFaults = map[string]slackfake.Fault{
	"429":        {RetryAfter: 2 * time.Second},
	"503":        {Status: 503},
	"hang":       {Hang: true},
	"lost reply": {Method: slackfake.Post, LoseReply: true},
}

func (d *database) stop(mode pgserver.StopMode) (heal func()) {
	end := d.outage()
	must(d.t, d.primary.Load().Stop(mode))
	return all(func() { must(d.t, d.primary.Load().Start(context.Background())) }, end)
}

func (d *database) restart() (heal func()) { return d.stop(pgserver.Fast) }

func (d *database) crash() (heal func()) { return d.stop(pgserver.Crash) }

// failOver moves the address to a standby, and promotes that only later.
func (d *database) failOver() (heal func()) {
	standby := d.startStandby()
	promote := d.losePrimary(standby)
	d.link.retarget(socket(standby))
	return promote
}

func (d *database) halfOpen() (heal func()) { return d.link.halfOpen() }

const terminateBackends = "SELECT pg_terminate_backend(pid) " + blindspotsBackends

// repeat runs a statement as role, again and again, until heal.
func (r *rig) repeat(role, sql string, every time.Duration) (heal func()) {
	conn := r.db.connect(role)
	return r.background(func(ctx context.Context) {
		defer hangUp(conn)
		for timeutil.Sleep(ctx, every) {
			if _, err := conn.Exec(context.Background(), sql); err != nil {
				r.t.Errorf("%v\nin: %s", err, sql)
				return
			}
		}
	})
}

func (r *rig) terminateBackends() (heal func()) {
	return r.repeat(pgserver.Superuser, terminateBackends, 130*time.Millisecond)
}

// exhaustConnections ends blindspot's sessions, and takes each place that they free.
func (d *database) exhaustConnections() (heal func()) {
	heals := []func(){d.outage()}
	var hogs []*pgx.Conn
	for try := 0; try < 20 && (try == 0 || d.backends("true") > 0); try++ {
		d.exec(terminateBackends)
		for range maxConnections {
			conn, err := d.dial(d.t.Context(), "app")
			if err != nil {
				break
			}
			hogs = append(hogs, conn)
		}
	}
	for _, conn := range hogs {
		heals = append([]func(){func() { hangUp(conn) }}, heals...)
	}
	return all(heals...)
}

func (d *database) lock(queue string) (heal func()) {
	conn := d.connect(pgserver.Superuser)
	_, err := conn.Exec(d.t.Context(), "BEGIN; LOCK "+queue)
	must(d.t, err)
	return func() { hangUp(conn) }
}

func (d *database) migrate(queue, do, undo string) (heal func()) {
	d.exec(forQueue(do, queue))
	return func() { d.exec(forQueue(undo, queue)) }
}

// slowPolicy makes each query by the worker sleep once.
func (d *database) slowPolicy(queue string, sleep time.Duration) (heal func()) {
	return d.migrate(queue, fmt.Sprintf("ALTER POLICY jobs ON QUEUE USING ((SELECT nap(%f)))", sleep.Seconds()), openPolicy)
}

func (d *database) sleepingPolicy(queue string) (heal func()) {
	return d.slowPolicy(queue, time.Minute)
}

func (d *database) renameColumn(queue string) (heal func()) {
	return d.migrate(queue, "ALTER TABLE QUEUE RENAME status TO phase", "ALTER TABLE QUEUE RENAME phase TO status")
}

func (d *database) dropColumn(queue string) (heal func()) {
	return d.migrate(queue, "ALTER TABLE QUEUE DROP status", "ALTER TABLE QUEUE ADD status text NOT NULL DEFAULT 'pending'")
}

// dropTable heals with a new table and a new trigger.
func (r *rig) dropTable(queue string) (heal func()) {
	return all(r.db.migrate(queue, "DROP TABLE QUEUE", queueSQL), func() { r.install(r.db) })
}

// flood sends batches of notices, each unlike the others. Only a superuser can:
// the trigger and the canary limit their own rate.
func (r *rig) flood(notice string, batch int) (heal func()) {
	sql := fmt.Sprintf("SELECT count(blindspot.send(json_build_object(%s))) FROM generate_series(1, %d) n", notice, batch)
	return r.repeat(pgserver.Superuser, sql, 50*time.Millisecond)
}

const (
	insertNotice = `'kind', 'insert', 'table', 'public.control', 'columns', ARRAY['id'], 'keys', ARRAY[ARRAY[n::text]]`
	// Its stamp is of rules that are no longer there, so it must raise nothing.
	staleMiss = `'kind', 'miss', 'queue', 'control', 'role', 'worker', 'application', n::text, 'stamp', 'old'`
)
