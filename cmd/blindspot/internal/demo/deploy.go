package demo

import (
	"context"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
)

// badDeploy is the second incident, which no probe of the configured session could find.
func (s *scenario) badDeploy(ctx context.Context) (err error) {
	s.line("deploy", "", "A new worker goes out with the web application's database URL. It has no canary, nor any other code for blindspot.")
	if err := s.deploy(ctx, worker{role: "web"}); err != nil {
		return err
	}
	s.hiddenAt = time.Now()
	if s.hiddenJob, err = s.submit(ctx, "send an invoice"); err != nil {
		return err
	}
	got, err := receive(ctx, "the worker's poll", s.polls, func(p poll) bool { return p.began.After(s.hiddenAt) })
	if err != nil {
		return err
	}
	s.line("worker", "", "polls: %s, no error", humanize.Count(int64(len(got.jobs)), "row"))
	s.line("blindspot", "", "Its trigger sees these polls fail. It waits a few seconds, in case another worker takes the job.")

	opened, err := s.awaitPhase(ctx, event.Opened)
	if err != nil {
		return err
	}
	alert, err := s.awaitMessage(ctx, "the second alert", func(m slackfake.Message) bool {
		return m.At.After(s.hiddenAt) && strings.Contains(m.Render(), opened.State.Cause.Summary)
	})
	if err != nil {
		return err
	}
	s.line("slack", "", "%s, %s after the INSERT:", alert.Channel, humanize.Duration(alert.At.Sub(s.hiddenAt)))
	s.quote(opened.State.State, alert.Posted().Render())
	return nil
}

func (s *scenario) rollBack(ctx context.Context) error {
	s.line("deploy", "", "The worker gets its own URL back.")
	if err := s.deploy(ctx, worker{role: "worker"}); err != nil {
		return err
	}
	_, err := s.resolved(ctx)
	return err
}
