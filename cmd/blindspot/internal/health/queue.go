package health

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

var unhealthy = []string{string(event.Blind), string(event.Partial), string(event.Stalled), string(event.Unknown)}

// queue answers /queues/<name> with the queue's state. The parameter "states" narrows those that give 503.
func (s *server) queue(w http.ResponseWriter, request *http.Request) {
	name, failing := request.PathValue("name"), unhealthy
	if !slices.ContainsFunc(s.cfg.Queues, func(q config.Queue) bool { return q.Name == name }) {
		reply(w, http.StatusNotFound, "the config lists no queue of that name")
		return
	}
	if values := request.URL.Query()["states"]; values != nil {
		failing = strings.Split(strings.Join(values, ","), ",")
	}
	if slices.ContainsFunc(failing, func(state string) bool { return !slices.Contains(unhealthy, state) }) {
		reply(w, http.StatusBadRequest, "states takes some of "+strings.Join(unhealthy, ","))
		return
	}
	state, code := string(s.stateOf(request.Context(), name)), http.StatusOK
	if slices.Contains(failing, state) {
		code = http.StatusServiceUnavailable
	}
	reply(w, code, state)
}

// stateOf asks the other processes if this one does not lead the queue, so that
// all instances behind a load balancer give the same answer.
func (s *server) stateOf(ctx context.Context, name string) event.Status {
	r := s.report()
	if i := slices.IndexFunc(r.Queues, func(h event.Heartbeat) bool { return h.Queue == name }); i >= 0 {
		if slices.Contains(s.overdue(r), name) {
			return event.Unknown
		}
		return r.Queues[i].State
	}
	// Only this queue's leader is waited for.
	one := &config.Config{Queues: []config.Queue{{Name: name}}}
	answers, _ := ask(ctx, one, s.conn) // with no answers, the state is unknown
	return newStatus(one, answers, databasesOf(s.logins, r.Identities)).Queues[0].State
}
