package discover

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

var (
	workerName = regexp.MustCompile(`worker|consumer|runner|processor|dispatcher|relay|daemon|(^|_)(jobs?|queue|tasks?|cron|background|bg|service_role)(_|$)`)
	peopleName = regexp.MustCompile(`(^|_)(anon|anonymous|guests?|users?|customers?|members?)$`)
	adminName  = regexp.MustCompile(`admin|migrat|owner|deploy|backup|^postgres$`)

	readsLogin   = regexp.MustCompile(`(?i)\bsession_user\b`)
	readsSetting = regexp.MustCompile(`current_setting\('(\w+(?:\.\w+)+)'`)
)

// worker is who is thought to take a queue's jobs, and how blindspot is to act as it.
type worker struct {
	*role             // nil if there is no guess
	reasons  string   // empty if the user named it
	others   []string // the next most likely roles
	deletes  bool     // it may delete jobs, and not update them
	variable string   // the variable for its own login; empty if its role is enough
	whyLogin string   // why its role is not enough
}

func (s *Survey) chooseWorkers(named string) error {
	if r := s.Roles[named]; named != "" && r == nil {
		return fmt.Errorf(`--worker-role: there is no role %s; psql's \du lists them`, named)
	}
	variables := map[*role]string{}
	for _, q := range s.queues {
		w := worker{role: s.Roles[named]}
		if named == "" {
			w = s.guessWorker(q)
		}
		w.deletes = w.role != nil && s.userOf(q, w.Raw).Deletes && !s.userOf(q, w.Raw).Updates
		w.whyLogin = s.needsLogin(q, w.role)
		if w.whyLogin != "" {
			if variables[w.role] == "" {
				variables[w.role] = strings.TrimSuffix(fmt.Sprintf("WORKER_URL_%d", len(variables)+1), "_1")
			}
			w.variable = variables[w.role]
		}
		q.worker = w
	}
	return nil
}

func (s *Survey) guessWorker(q *queue) worker {
	type candidate struct {
		*role
		score   int
		reasons []string
	}
	var candidates []candidate
	for _, u := range s.candidates(q) {
		r := s.Roles[u.Role]
		if r == nil || r.Raw == Watcher || r == s.watcher.role || r.sharedWithEndUsers() {
			continue
		}
		named, owns, writes := workerName.MatchString(snake(r.Raw)), r.Raw == q.Owner, u.Updates || u.Deletes
		// A superuser may do anything, so its privileges are no evidence.
		if r.Superuser && !u.Claiming && !u.AsWorker && !named || !writes && !named && !u.calls {
			continue
		}
		c := candidate{role: r}
		for _, sign := range []struct {
			holds  bool
			weight int
			reason string
		}{
			{u.Claiming, 12, "was seen claiming jobs"},
			{named, 5, "is named like a worker"},
			{u.AsWorker, 4, "has a session named like a worker"},
			{u.calls, 5, "may call the claim function"},
			{u.lends, -8, ""},
			{u.InPolicy, 2, "is named in a policy"},
			{owns, 0, "owns the table"},
			{writes && !owns, 3, "may change jobs"},
			{u.Connected, 1, "is connected"},
			{u.Granted, 1, ""},
			{r.CanLogin, 2, ""},
			{adminName.MatchString(snake(r.Raw)) || r.Powerful, -4, ""},
		} {
			if sign.holds {
				c.score += sign.weight
				if sign.reason != "" {
					c.reasons = append(c.reasons, sign.reason)
				}
			}
		}
		candidates = append(candidates, c)
	}
	if len(candidates) == 0 {
		return worker{}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.score, a.score) })
	w := worker{role: candidates[0].role, reasons: humanize.List(candidates[0].reasons)}
	for _, c := range candidates[1:] {
		w.others = append(w.others, c.Name)
	}
	return w
}

func (r *role) sharedWithEndUsers() bool {
	name := snake(r.Raw)
	return r.EndUsers || !workerName.MatchString(name) && (r.ThroughAPI || !r.CanLogin && peopleName.MatchString(name))
}

// needsLogin says why functions that run as the worker's role cannot stand in for its login.
func (s *Survey) needsLogin(q *queue, r *role) string {
	switch {
	case r == nil:
		return "no role stands out as the worker"
	case readsLogin.MatchString(s.access[q.OID].Policies):
		return "a policy reads session_user"
	case !s.mayProbeAs(r, q.table):
		return s.me().Name + " may not create functions that run as that role"
	}
	return ""
}

// mayProbeAs reports whether this login can install a table's probe function for a role, or none is needed.
func (s *Survey) mayProbeAs(r *role, t *table) bool {
	return r.Superuser || slices.Contains(s.watcher.Groups, r.Raw) || s.mayGrant(r) || r.Assumable && s.Roles[t.Owner].Inherited
}

// settings lists the application's own settings that a table's policies read.
func (a access) settings() (names []string) {
	for _, match := range readsSetting.FindAllStringSubmatch(a.Policies, -1) {
		if name := strings.ToLower(match[1]); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
