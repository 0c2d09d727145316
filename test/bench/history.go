package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
)

func storedEvents(ctx context.Context, l *lab) error {
	events := l.size(1_000_000, 50_000)
	tenth, _, err := l.store(ctx, events/10)
	if err != nil {
		return err
	}
	whole, incident, err := l.store(ctx, events)
	if err != nil {
		return err
	}
	l.note("`replay` and `postmortem` are timed from start to exit while `run` is not up, so each opens the embedded store itself.")

	for _, format := range []struct {
		name string
		args []string
	}{{"`replay`", []string{"replay"}}, {"`replay --json`", []string{"replay", "--json"}}} {
		small, err := tenth.invoke(ctx, 0, format.args...)
		if err != nil {
			return err
		}
		large, err := whole.invoke(ctx, 0, format.args...)
		if err != nil {
			return err
		}
		if large.lines < events {
			return fmt.Errorf("%s printed %d lines for %d events", format.name, large.lines, events)
		}
		l.atLeast(format.name+" of "+count(events, "event"), figure{float64(events) / large.millis * 1000, perSecond, large.String()}, 50_000)
		l.atMost("its peak memory against a tenth of the events", ratio(samples{large.peak}, samples{small.peak}, mib), sameMemory)
	}

	byID, err := whole.invoke(ctx, 0, "postmortem", "--format", "html", incident)
	if err != nil {
		return err
	}
	if !bytes.Contains(byID.head, []byte(incident)) {
		return fmt.Errorf("the postmortem is not of incident %s", incident)
	}
	l.atMost("`postmortem` of an incident in their middle", byID.time(), 1000)
	latest, err := whole.invoke(ctx, 0, "postmortem", "--format", "html")
	if err != nil {
		return err
	}
	l.atMost("`postmortem` of the latest incident", latest.time(), 1000)
	return nil
}

// store fills a data directory through a server of its own, since the embedded
// one would fsync each event. It returns an incident from the middle.
func (l *lab) store(ctx context.Context, events int) (h home, incident string, err error) {
	if h, err = l.newHome(""); err != nil {
		return h, "", err
	}
	cfg, err := config.Load(h.configFile())
	if err != nil {
		return h, "", err
	}
	nats, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: filepath.Join(h.dataDir(), "nats"),
	})
	if err != nil {
		return h, "", err
	}
	nats.Start()
	defer nats.WaitForShutdown()
	defer nats.Shutdown()
	if !nats.ReadyForConnections(patience) {
		return h, "", errors.New("NATS did not start")
	}
	cfg.NATS.URL = config.Secret(nats.ClientURL())
	conn, err := stream.Serve(ctx, cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return h, "", err
	}
	defer conn.Close()
	if _, err := conn.Stream(ctx); err != nil {
		return h, "", err
	}
	incident, err = publishHistory(ctx, conn, events)
	return h, incident, err
}

// publishHistory has 20 queues swap between working and idle, with an incident in each 25 events.
func publishHistory(ctx context.Context, conn *stream.Conn, events int) (incident string, err error) {
	var scripts []*eventtest.Script
	for i, queue := range queueNames(20) {
		scripts = append(scripts, eventtest.NewScript(queue).After(time.Duration(i)*time.Second))
	}
	for stored := 0; stored < events; {
		for _, script := range scripts {
			for range 10 {
				script.After(time.Minute).State(event.Working, 7, 0)
				script.After(time.Minute).State(event.Idle, 0, 0)
			}
			if id := script.Incident(); stored <= events/2 {
				incident = id
			}
			for _, e := range script.Events {
				message, err := conn.Message(e)
				if err == nil {
					_, err = conn.JS.PublishMsgAsync(message)
				}
				if err != nil {
					return "", err
				}
			}
			stored, script.Events = stored+len(script.Events), nil
		}
		if _, err := await(ctx, "NATS to store the events", conn.JS.PublishAsyncComplete(), func(struct{}) bool { return true }); err != nil {
			return "", err
		}
	}
	return incident, nil
}
