package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
)

const (
	// slackPace is Slack's one post a second, with a margin.
	slackPace = 1050 * time.Millisecond

	defaultSettle = 250 * time.Millisecond
	noSettle      = "settle: 0s\n"
	// promptRecovery lets one queue give sample after sample.
	promptRecovery = "recover_after: 0s\n"
)

// pipeline is `blindspot run`, with a NATS subscriber and a Slack stand-in.
type pipeline struct {
	*database
	home    home
	process *program.Process
	slack   *slackfake.Server
	nats    *nats.Conn
	states  chan heard
	posts   chan slackfake.Message
}

type heard struct {
	*event.State
	at time.Time
}

// startPipeline installs, runs, and returns once every queue is watched and healthy.
func (d *database) startPipeline(ctx context.Context, settings string, queues ...string) (_ *pipeline, err error) {
	const backlog = 10_000 // more than a scenario leaves unread
	p := &pipeline{database: d, states: make(chan heard, backlog), posts: make(chan slackfake.Message, backlog)}
	p.slack, err = slackfake.Start(slackfake.Options{OnMessage: func(m slackfake.Message) {
		if len(m.Edits) == 0 {
			p.posts <- m
		}
	}})
	if err != nil {
		return nil, err
	}
	d.cleanUp(p.stop)

	settings += "flap_detection: false\n" // scenarios time many incidents of one queue
	settings += fmt.Sprintf(`slack: {token: %s, api_url: %q, channel: "#ops", mention: "@here"}`, slackfake.Token, p.slack.APIURL())
	if p.home, err = d.configure(settings, queues...); err != nil {
		return nil, err
	}
	if _, err := d.install(ctx, p.home); err != nil {
		return nil, err
	}
	if p.process, err = program.Start(p.home.command(ctx, "run", "--log-level", "warn")); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		select {
		case <-p.process.Exited():
			return nil, p.explain(errors.New("blindspot run ended"))
		case <-time.After(250 * time.Millisecond):
		}
		if err = p.subscribe(); err == nil {
			if err = p.ready(ctx); err == nil {
				return p, nil
			}
		}
	}
	return nil, p.explain(err)
}

func (p *pipeline) subscribe() error {
	if p.nats != nil {
		return nil
	}
	url, err := os.ReadFile(filepath.Join(p.home.dataDir(), "nats.url"))
	if err != nil {
		return err
	}
	if p.nats, err = nats.Connect(strings.TrimSpace(string(url))); err != nil {
		return err
	}
	_, err = p.nats.Subscribe(event.Subjects{Prefix: event.DefaultPrefix}.State("*"), func(m *nats.Msg) {
		at := time.Now()
		if e, err := event.Parse(m.Data); err == nil {
			p.states <- heard{e.State, at}
		}
	})
	return err
}

func (p *pipeline) ready(ctx context.Context) error {
	printed, err := p.home.invoke(ctx, 0, "status", "--json")
	if err != nil {
		return err
	}
	type process struct{ Notifier bool }
	var status struct {
		Queues    []event.Heartbeat
		Processes []process
	}
	if err := json.Unmarshal(printed.head, &status); err != nil {
		return err
	}
	if slices.ContainsFunc(status.Queues, func(q event.Heartbeat) bool { return !q.State.Healthy() || q.Notices != event.Arriving }) ||
		!slices.ContainsFunc(status.Processes, func(p process) bool { return p.Notifier }) {
		return fmt.Errorf("not ready: %.2000s", printed.head)
	}
	return nil
}

// stop is harmless when repeated, or after a failed start.
func (p *pipeline) stop() {
	p.nats.Close()
	if p.process != nil {
		p.process.Stop()
	}
	p.slack.Close()
}

func (p *pipeline) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\n%.4000s", err, p.process.Stderr())
}

// detection is a hidden job, and the milliseconds from its COMMIT to each listener.
type detection struct {
	hiddenJob
	toNATS, toSlack float64
}

// detect hides a job once the queue's channel may take a post, and awaits the alert.
// spread is how widely to scatter the moment.
func (p *pipeline) detect(ctx context.Context, queue string, hide hider, spread time.Duration) (detection, error) {
	var free time.Time
	for _, m := range p.slack.Messages() {
		if m.Channel == "#"+queue {
			free = m.At.Add(slackPace)
		}
	}
	pauseAbout(ctx, max(time.Until(free), spread/10), spread)
	job, err := hide(ctx, queue)
	if err != nil {
		return detection{}, err
	}

	opened, err := await(ctx, "an incident on "+queue, p.states, func(s heard) bool { return s.Queue == queue && s.Phase == event.Opened })
	if err != nil {
		return detection{}, p.explain(err)
	}
	if opened.at.Before(job.at) || !opened.State.State.Hiding() || opened.Cause == nil || len(opened.Cause.Policies) == 0 {
		return detection{}, fmt.Errorf("an incident that is not the hidden job's: %+v, cause %+v", opened.State, opened.Cause)
	}
	// Only an alert mentions anybody; a heads-up does not.
	alert, err := p.awaitPost(ctx, queue, job.at, true)
	if violations := p.slack.Violations(); len(violations) > 0 {
		err = fmt.Errorf("blindspot broke Slack's limits: %q", violations)
	}
	return detection{job, millis(opened.at.Sub(job.at)), millis(alert.At.Sub(job.at))}, p.explain(err)
}

func (p *pipeline) awaitPost(ctx context.Context, queue string, after time.Time, mentions bool) (slackfake.Message, error) {
	return await(ctx, "a post in #"+queue, p.posts, func(m slackfake.Message) bool {
		return m.Channel == "#"+queue && m.At.After(after) && strings.Contains(m.Text, "<!here>") == mentions
	})
}

// detectRepeatedly times n incidents of one queue to Slack, mending each. It needs promptRecovery.
func (p *pipeline) detectRepeatedly(ctx context.Context, n int, queue string, hide hider) (samples, error) {
	return repeat(n, func(int) (float64, error) {
		found, err := p.detect(ctx, queue, hide, time.Second)
		if err != nil {
			return 0, err
		}
		return found.toSlack, p.explain(p.endIncident(ctx, found.hiddenJob))
	})
}

// endIncident reveals a job, since an emptied queue proves no recovery, and then removes it.
func (p *pipeline) endIncident(ctx context.Context, job hiddenJob) error {
	if err := p.reveal(ctx, job); err != nil {
		return err
	}
	resolved, err := await(ctx, "the end of the incident", p.states, func(s heard) bool { return s.Queue == job.table && s.Phase == event.Resolved })
	if err != nil {
		return err
	}
	// The post can overtake this subscriber.
	if _, err := p.awaitPost(ctx, job.table, resolved.at.Add(-slackPace/10), false); err != nil {
		return err
	}
	return p.exec(ctx, "DELETE FROM %s WHERE id = %d", job.table, job.id)
}
