package demo

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const migrationSQL = `ALTER TABLE jobs ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_jobs ON jobs
    USING (user_id = current_setting('app.user_id', true));`

const (
	shortPause = 200 * time.Millisecond
	longPause  = 700 * time.Millisecond
	// slackPace is the least time between two posts to a channel.
	slackPace = time.Second
)

type scenario struct {
	*narrator
	*stage

	headsUp, alert slackfake.Message
	hiddenJob      int64
	hiddenAt       time.Time
	opened         *event.State
}

func (s *scenario) play(ctx context.Context) error {
	s.print(s.styled(bold, "blindspot demo"))
	s.say("A row-level security policy is about to hide every job from a worker, without one error. " +
		"PostgreSQL, NATS and the worker are real; only Slack is a local stand-in.")
	for _, scene := range []struct {
		title   string
		play    func(context.Context) error
		reading time.Duration
	}{
		{"Setting up", s.setUp, longPause},
		{"Jobs flow", s.jobsFlow, shortPause},
		{"A true idle", s.trueIdle, longPause},
		{"The policy lands: each user may see only their own jobs", s.policyLands, longPause},
		{"The worker's poll goes quiet", s.pollGoesQuiet, longPause},
		{"The alert", s.alerted, 2 * longPause},
		{"The fix", s.fix, longPause},
		{"Recovery", s.recovery, longPause},
		{"The replay", s.replayed, 2 * longPause},
		{"A second incident: the rules are right, and a deploy is wrong", s.badDeploy, 2 * longPause},
		{"The rollback", s.rollBack, 0},
	} {
		s.scene(scene.title)
		if err := scene.play(ctx); err != nil {
			return err
		}
		s.pause(ctx, scene.reading)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func (s *scenario) setUp(ctx context.Context) error {
	if err := s.startDatabase(ctx, func(step string) { s.line("postgres", "", "%s", step) }); err != nil {
		return err
	}
	version, _, _ := strings.Cut(s.admin.PgConn().ParameterStatus("server_version"), " ")
	s.line("", "", "Version %s is up, with a table of jobs and the roles web and worker. blindspot's own role can read only a job's id and status.", version)
	s.line("config", "", "%s", strings.TrimSpace(queuesYAML))
	for _, start := range []func(context.Context) error{s.startBlindspot, s.subscribe} {
		if err := start(ctx); err != nil {
			return err
		}
	}
	s.line("blindspot", "", "Triggers, probe function and canary installed; watching, with NATS embedded")
	return s.deploy(ctx, worker{role: "worker", asksCanary: true})
}

func (s *scenario) jobsFlow(ctx context.Context) error {
	for _, task := range []string{"send a welcome mail", "resize an avatar", "export a report"} {
		id, err := s.submit(ctx, task)
		if err != nil {
			return err
		}
		if err := s.taken(ctx, id); err != nil {
			return err
		}
		s.pause(ctx, shortPause)
	}
	return nil
}

func (s *scenario) submit(ctx context.Context, task string) (int64, error) {
	id, err := s.enqueue(ctx, "user-7", task)
	if err == nil {
		s.line("web", "", "inserts job %d: %s", id, task)
	}
	return id, err
}

func (s *scenario) taken(ctx context.Context, id int64) error {
	got, err := receive(ctx, "the worker to take a job", s.polls, func(p poll) bool { return len(p.jobs) > 0 && p.jobs[0].ID == id })
	if err == nil {
		s.line("worker", event.Working, "polls: 1 row. Job %d is done", got.jobs[0].ID)
	}
	return err
}

// emptyPoll tells of the worker's next poll that comes to the outcome.
func (s *scenario) emptyPoll(ctx context.Context, outcome blindspot.Outcome, tint event.Status) error {
	now := time.Now()
	got, err := receive(ctx, "the worker's poll", s.polls, func(p poll) bool { return p.began.After(now) && p.outcome == outcome })
	if err == nil {
		s.line("worker", "", "polls: %s, no error", humanize.Count(int64(len(got.jobs)), "row"))
		s.line("", tint, "asks its canary: %s", got.outcome)
	}
	return err
}

func (s *scenario) trueIdle(ctx context.Context) error {
	if err := s.emptyPoll(ctx, blindspot.Idle, event.Idle); err != nil {
		return err
	}
	s.line("", "", "There really is no work, so nobody is told.")
	return nil
}

func (s *scenario) policyLands(ctx context.Context) (err error) {
	s.line("migration", "", "%s", migrationSQL)
	if _, err := s.admin.Exec(ctx, migrationSQL); err != nil {
		return err
	}
	if s.headsUp, err = s.awaitMessage(ctx, "the heads-up", func(slackfake.Message) bool { return true }); err != nil {
		return err
	}
	s.line("slack", "", "%s, a quiet heads-up:", s.headsUp.Channel)
	first, _, _ := strings.Cut(s.headsUp.Render(), "\n")
	s.quote(event.Unknown, first)
	return nil
}

func (s *scenario) pollGoesQuiet(ctx context.Context) (err error) {
	// Otherwise the alert's time would be that of its wait behind the heads-up.
	timeutil.Sleep(ctx, time.Until(s.headsUp.At.Add(slackPace)))
	s.hiddenAt = time.Now()
	if s.hiddenJob, err = s.submit(ctx, "send a password reset"); err != nil {
		return err
	}
	if err := s.emptyPoll(ctx, blindspot.Blind, event.Blind); err != nil {
		return err
	}
	s.line("", "", "The poll looks just as it did when idle, while job %d waits.", s.hiddenJob)
	return nil
}

func (s *scenario) awaitPhase(ctx context.Context, phase event.Phase) (event.Event, error) {
	return receive(ctx, "the incident to be "+string(phase), s.events, func(e event.Event) bool { return e.State != nil && e.State.Phase == phase })
}

func (s *scenario) alerted(ctx context.Context) error {
	opened, err := s.awaitPhase(ctx, event.Opened)
	if err != nil {
		return err
	}
	s.opened = opened.State
	s.line("nats", s.opened.State, "%s: %s, %s (%s, found by %s)", s.nats.Subjects.State(queue),
		s.opened.State, humanize.Counts(s.opened), s.opened.Cause.Code, s.opened.FoundBy)

	s.alert, err = s.awaitMessage(ctx, "the alert", func(m slackfake.Message) bool { return strings.Contains(m.Render(), s.opened.Incident) })
	if err != nil {
		return err
	}
	s.line("slack", "", "%s, %s after the INSERT (%s of that is a wait to confirm it):",
		s.alert.Channel, humanize.Duration(s.alert.At.Sub(s.hiddenAt)), humanize.Duration(s.cfg.Settle))
	s.quote(s.opened.State, s.alert.Posted().Render())
	return nil
}

func (s *scenario) fix(ctx context.Context) error {
	fixes := s.opened.Cause.Fixes
	i := slices.IndexFunc(fixes, func(fix event.Fix) bool { return fix.SQL != "" })
	if i < 0 {
		return errors.New("the event suggests no SQL to fix the queue")
	}
	s.line("", "", "This worker serves every user, so no single app.user_id will do. Paste the alert's SQL:")
	s.line("you", "", "%s", fixes[i].SQL)
	_, err := s.admin.Exec(ctx, fixes[i].SQL)
	return err
}

// resolved tells of the hidden job being taken, and of the incident's end.
func (s *scenario) resolved(ctx context.Context) (*event.State, error) {
	if err := s.taken(ctx, s.hiddenJob); err != nil {
		return nil, err
	}
	resolved, err := s.awaitPhase(ctx, event.Resolved)
	if err != nil {
		return nil, err
	}
	state := resolved.State
	s.line("nats", state.State, "%s: %s, incident %s", s.nats.Subjects.State(queue), state.State, state.Phase)
	return state, nil
}

func (s *scenario) recovery(ctx context.Context) error {
	state, err := s.resolved(ctx)
	if err != nil {
		return err
	}
	edited, err := s.awaitMessage(ctx, "the alert to be updated", func(m slackfake.Message) bool {
		return m.TS == s.alert.TS && strings.Contains(m.Render(), "postmortem "+state.Incident)
	})
	if err != nil {
		return err
	}
	s.line("slack", "", "%s, the alert is updated in place:", edited.Channel)
	first, _, _ := strings.Cut(edited.Render(), "\n")
	s.quote(state.State, first)
	return nil
}

// timelineIndent is where the text of this queue's timeline starts.
const timelineIndent = len("15:04:05.000  " + queue + "  working  ")

func (s *scenario) replayed(ctx context.Context) error {
	s.print(margin + s.styled(faint, "$ blindspot replay"))
	var timeline strings.Builder
	if err := s.replay(ctx, history.Replay{}, history.NewTimeline(&timeline, s.Colour).Write); err != nil {
		return err
	}
	for _, line := range wrap(strings.TrimSpace(timeline.String()), s.Width-len(margin), timelineIndent) {
		s.print(margin + line)
	}
	return nil
}
