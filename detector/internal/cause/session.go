package cause

import (
	"fmt"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// This file holds the causes that lie in the worker's login or session, and not in a policy.

func (s situation) loginFailed() *event.Cause {
	login := s.Login
	cause := &event.Cause{Code: event.LoginFailed}
	refused := "The server refuses the login of " + login.Name
	switch {
	case !login.CanLogin:
		cause.Summary = refused + ": the role is NOLOGIN."
		if !login.EndUsers {
			cause.Fixes = []event.Fix{{
				Summary: sentences("Let "+login.Name+" log in.", humanize.If(login.Superuser, superuserOnly)),
				SQL:     "ALTER ROLE " + login.Name + " LOGIN;",
			}}
		}
		if s.queue.Worker.Role != "" {
			cause.Fixes = append(cause.Fixes, event.Fix{Summary: fmt.Sprintf(
				"If the worker logs in as another role and switches, name that one in worker.role and add `settings: {role: %s}`.", login.Raw)})
		}
	case !login.Connect:
		cause.Summary = fmt.Sprintf("%s: it may not connect to database %s.", refused, s.Database)
		cause.Fixes = []event.Fix{{Summary: "Let " + login.Name + " connect.",
			SQL: fmt.Sprintf("GRANT CONNECT ON DATABASE %s TO %s;", s.Database, login.Name)}}
	default:
		cause.Summary = fmt.Sprintf("%s: %s.", refused, pg.Describe(s.fault.Err))
		cause.Fixes = []event.Fix{{Summary: "Check the role's password, its VALID UNTIL and pg_hba.conf; after a change of password, update worker.url too."}}
	}
	return cause
}

func (s situation) onStandby() *event.Cause {
	return &event.Cause{
		Code:    event.PrivilegeMissing,
		Summary: fmt.Sprintf("The worker's URL leads to a standby, which is read-only, so %s cannot claim the jobs in %s.", s.Acting.Name, s.Table.Name),
		Fixes:   []event.Fix{{Summary: "Point the worker, and worker.url, at the primary. With several hosts in a URL, add target_session_attrs=read-write."}},
	}
}

func (s situation) wrongRelation() *event.Cause {
	meaning := "means " + s.Named().Name + " in its session"
	if s.Base() != nil {
		meaning = "is not on its search path"
	}
	undo := s.undo(func(c Change) bool { return c.setting() == "search_path" || c.Kind == event.KindView })
	return &event.Cause{
		Code: event.WrongRelation,
		Summary: fmt.Sprintf("%s reads %s, which %s, so it never gets to the jobs in %s.",
			s.Acting.Name, s.queue.Reads, meaning, s.Table.Name),
		Fixes: append(undo, event.Fix{Summary: fmt.Sprintf("Name the schema in the worker's query, as in %s, and likewise in `reads`.", s.Table.Name)}),
	}
}

// forbiddenBySetting returns the cause when a setting forbids the claim, and otherwise nil.
func (s situation) forbiddenBySetting() *event.Cause {
	var setting, value string
	switch {
	case pg.RefusedFiltering(s.fault.Err):
		setting, value = "row_security", "on"
	case s.fault.Err == nil && s.ReadOnly(s.queue.Worker.Settings):
		setting, value = rules.ReadOnlySetting, "off"
	default:
		return nil
	}

	fixes := s.undo(func(c Change) bool { return c.setting() == setting })
	_, configured := s.queue.Worker.Settings[setting]
	levels := s.Login.DefaultLevels[setting]
	if len(fixes) == 0 && len(levels) == 1 && !configured {
		if reset := alterDefault(s.Rules, levels[0], "RESET "+setting); reset != "" {
			fixes = []event.Fix{{Summary: fmt.Sprintf("Remove that default from %s, and have the worker reconnect.", s.Login.Name), SQL: reset}}
		}
	}
	return &event.Cause{
		Code: event.PrivilegeMissing, Command: s.fault.Command,
		Summary:  fmt.Sprintf("The worker's claim on %s fails because of %s in the session of %s.", s.Named().Name, setting, s.Login.Name),
		Settings: []event.Setting{{Name: setting}},
		Fixes: append(fixes, event.Fix{Summary: fmt.Sprintf(
			"Have the worker set %s to %s in its own session, and say so in worker.settings.", setting, value)}),
	}
}
