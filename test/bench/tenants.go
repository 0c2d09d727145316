package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
)

const (
	ownTenant = "(tenant = current_setting('app.tenant'))"
	// tenantsSQL takes the numbers of tenants and of jobs.
	tenantsSQL = `DROP TABLE IF EXISTS tenants; CREATE TABLE tenants AS SELECT 't' || n AS name FROM generate_series(1, %[1]d) n;
		GRANT SELECT ON tenants TO watcher; GRANT SELECT (tenant) ON jobs TO watcher;
		INSERT INTO jobs (tenant) SELECT 't' || 1 + n %% %[1]d FROM generate_series(1, %[2]d) n;
		ALTER POLICY own_jobs ON jobs USING ` + ownTenant + ";"
	tenantIndex = "CREATE INDEX ON jobs (tenant);"
	orphan      = "UPDATE jobs SET tenant = 'gone' WHERE id = 5;"
	allMayRead  = "CREATE POLICY all_read ON jobs FOR SELECT TO worker USING (true);"
)

func manyTenants(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	far, err := d.farAway(time.Millisecond)
	if err != nil {
		return err
	}
	l.note("With tenants, a proxy adds 1 ms to each round trip, and `check` is timed from start to exit, `settle` included.")
	n := l.size(1000, 50)
	for _, c := range []struct {
		name, change, keys    string
		tenants, jobs, hidden int
		target                time.Duration
	}{
		{"all obtained", tenantIndex, "", n, n, 0, time.Second},
		{"all obtained", tenantIndex, "", n, 10, 0, time.Second},
		{"one hidden", tenantIndex + orphan, "", n, n, 1, time.Second},
		{"one hidden, no index on the tenant", orphan, "", n, n, 1, time.Second},
		{"one hidden from UPDATE alone", tenantIndex + allMayRead + orphan, "", n, n, 1, time.Second},
		{"all hidden", tenantIndex + "UPDATE jobs SET tenant = 'gone';", "", n, n, n, time.Second},
		{"all obtained, with `writes`", tenantIndex + "ALTER POLICY own_jobs ON jobs WITH CHECK (status <> 'lost' AND " + ownTenant + ");",
			`writes: ["status = 'done'"]`, n, n, 0, time.Second},
		{"one hidden", tenantIndex + orphan, "", 5 * n, 5 * n, 1, 0},
		{"one hidden", tenantIndex + orphan, "", n, 50 * n, 1, 0},
	} {
		if err := d.createQueues(ctx, shape{}, "jobs"); err != nil {
			return err
		}
		if err := d.exec(ctx, tenantsSQL+c.change+"ANALYZE jobs", c.tenants, c.jobs); err != nil {
			return err
		}
		var ways []contender
		// The last to be installed decides whether there is a probe function.
		for _, worker := range []string{fmt.Sprintf("url: %q", far("worker")), "role: worker"} {
			h, err := d.installQueue(ctx, far("watcher"), "jobs", "worker: {"+worker+", settings: {app.tenant: {query: select name from tenants}}}, "+c.keys)
			if err != nil {
				return err
			}
			ways = append(ways, func() (samples, error) { return h.timeCheck(ctx, c.jobs, c.hidden) })
		}
		rounds := 1
		if c.target > 0 {
			rounds = l.size(2, 1)
		}
		all, err := alternate(rounds, ways...)
		if err != nil {
			return err
		}
		what := fmt.Sprintf("`check`, %s, %s, %s", count(c.tenants, "tenant"), count(c.jobs, "job"), c.name)
		took := median(all[1], ms)
		took.detail += "; by worker.url " + ms.of(all[0].median())
		if c.target > 0 {
			l.atMost(what, took, millis(c.target))
		} else {
			l.show(what, took)
		}
	}
	return nil
}

// timeCheck runs `check`, which must give these counts.
func (h home) timeCheck(ctx context.Context, jobs, hidden int) (samples, error) {
	printed, err := h.invoke(ctx, min(hidden, 1), "check", "--json")
	if err != nil {
		return nil, err
	}
	var state event.State
	if json.Unmarshal(printed.head, &state) != nil || !state.Complete || *state.Hidden != int64(hidden) || *state.Pending != int64(jobs) {
		return nil, fmt.Errorf("check did not find %d hidden among %d: %s", hidden, jobs, printed.head)
	}
	return samples{printed.millis}, nil
}

// farAway starts a proxy that delays what the server says, and returns the URL of a role by way of it.
func (d *database) farAway(delay time.Duration) (func(role string) string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	d.cleanUp(func() { _ = listener.Close() })
	server := "127.0.0.1:" + strconv.Itoa(d.server.Port)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, server, delay)
		}
	}()
	return func(role string) string {
		return strings.Replace(d.server.TCPURL(role, pgserver.Superuser), server, listener.Addr().String(), 1)
	}, nil
}

// relay delays each piece from the moment it arrives, so that a long answer waits only once.
func relay(client net.Conn, address string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 1024)
	go func() {
		defer close(pieces)
		for buffer := make([]byte, 1<<16); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			pieces <- piece{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		_, _ = client.Write(p.data) // if the client has gone, the server is being closed
	}
}
