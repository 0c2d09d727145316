package discover

import (
	"context"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// Verdicts checks each queue, and names the role through which it did: the
// watcher if asked to and its login is known, and otherwise the survey's own.
func (s *Survey) Verdicts(ctx context.Context, asWatcher bool, options detector.CheckOptions) (through string, verdicts []detector.Checked, err error) {
	if asWatcher && s.login != "" {
		verdicts, err = detector.Check(ctx, s.through(s.login), options)
		return printable(s.watcher.Name), verdicts, err
	}

	cfg := s.through(s.url)
	for i, q := range cfg.Queues {
		cfg.Queues[i].Worker = s.workerOf(q)
	}
	var skipped []detector.Checked
	cfg.Queues = slices.DeleteFunc(cfg.Queues, func(q config.Queue) bool {
		if lacksWorkerLogin(q) {
			state := event.State{Queue: q.Name, Table: q.Table, Role: "the worker"}
			skipped = append(skipped, unknown(state, "The worker's login is not known, because the variable in worker.url is not set."))
		}
		return lacksWorkerLogin(q)
	})
	if len(cfg.Queues) > 0 {
		if verdicts, err = detector.Check(ctx, cfg, options); err != nil {
			return "", nil, err
		}
	}
	for i, verdict := range verdicts {
		verdicts[i] = s.reword(verdict, cfg.Queues[i])
	}
	return printable(s.Roles[s.Login].Name), append(verdicts, skipped...), nil
}

// reword fits a verdict to a login that only stands in for the watcher, and that no fix should give more.
func (s *Survey) reword(verdict detector.Checked, q config.Queue) detector.Checked {
	state, me := verdict.State, s.Roles[s.Login]
	if state.Cause == nil {
		return verdict
	}
	worker := s.actingRole(q)
	byRole := worker != nil
	switch {
	case state.State == event.Unknown && byRole && !worker.Assumable:
		return unknown(state, "%s may not SET ROLE to %s, so this login cannot tell. `blindspot check` can, once the watcher is set up.", me.Name, worker.Name)
	case state.Cause.Code == event.WatcherFiltered:
		return unknown(state, "Row-level security can hide jobs from %s too, so this login cannot tell. `blindspot check` can, once the watcher is set up.", me.Name)
	case state.Cause.Code == event.LoginFailed && byRole && !worker.CanLogin && worker.Assumable && !me.Superuser:
		return unknown(state, "%s cannot log in, and only %s can switch to it. `blindspot check` can tell, once the watcher is set up.", worker.Name, me.Name)
	case state.State == event.Unknown:
		return unknown(state, "With %s in the watcher's place: %s", me.Name, state.Cause.Summary)
	case !me.Powerful:
		// The fixes take no account of what they would give the watcher, and this login may be the application's.
		verdict.State.Cause.Fixes = nil
	}
	return verdict
}

func unknown(state event.State, format string, args ...any) detector.Checked {
	cause := &event.Cause{Code: event.QueryFailed, Summary: fmt.Sprintf(format, args...)}
	return detector.Checked{State: event.State{Queue: state.Queue, Table: state.Table, Role: state.Role, State: event.Unknown, Cause: cause}}
}
