package slackfake

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// request is a call of any method.
type request struct {
	method  string
	form    url.Values
	channel string // by name; empty when there is none, or no such ID
	at      time.Time
}

// answer is the outcome of a request.
type answer struct {
	Fault                  // how to fail, if at all
	fields  map[string]any // of a success
	message *Message       // a copy of what was posted or edited
}

func refuse(code string) answer { return answer{Fault: Fault{Error: code}} }

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request) {
	if err := r.ParseForm(); err != nil {
		http.Error(w, "invalid_form_data", http.StatusBadRequest)
		return
	}
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		r.Form.Set("token", token)
	}
	a, done := s.serve(w, r, r.PathValue("method"), r.Form)
	if done {
		return
	}
	if a.Error != "" {
		a.fields = map[string]any{"error": a.Error}
	}
	a.fields["ok"] = a.Error == ""
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-OAuth-Scopes", strings.Join(s.options.Scopes, ","))
	_ = json.NewEncoder(w).Encode(a.fields)
}

var webhookStatus = map[string]int{
	"action_prohibited":   http.StatusForbidden,
	"invalid_token":       http.StatusForbidden,
	"channel_not_found":   http.StatusNotFound,
	"no_service":          http.StatusNotFound,
	"channel_is_archived": http.StatusGone,
	"internal_error":      http.StatusInternalServerError,
}

func (s *Server) serveWebhook(w http.ResponseWriter, r *http.Request) {
	var payload struct {
		Text, Parse string
		Blocks      json.RawMessage
	}
	body, _ := io.ReadAll(r.Body)
	if json.Unmarshal(body, &payload) != nil {
		http.Error(w, "invalid_payload", http.StatusBadRequest)
		return
	}
	a, done := s.serve(w, r, Webhook, url.Values{
		"token": {Token}, "channel": {WebhookChannel},
		"text": {payload.Text}, "parse": {payload.Parse}, "blocks": {string(payload.Blocks)},
	})
	switch {
	case done:
	case a.Error != "":
		http.Error(w, a.Error, cmp.Or(webhookStatus[a.Error], http.StatusBadRequest))
	default:
		_, _ = io.WriteString(w, "ok")
	}
}

// serve carries a request out. It is done if it failed in a way that the API and the webhook share.
func (s *Server) serve(w http.ResponseWriter, r *http.Request, method string, form url.Values) (a answer, done bool) {
	a = s.answer(request{method: method, form: form, at: time.Now()})
	if a.message != nil && s.options.OnMessage != nil {
		s.options.OnMessage(*a.message)
	}
	timeutil.Sleep(r.Context(), a.Delay)
	switch {
	case a.Hang:
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	case a.LoseReply:
		panic(http.ErrAbortHandler)
	case a.RetryAfter > 0:
		w.Header().Set("Retry-After", strconv.Itoa(int(a.RetryAfter/time.Second)))
		http.Error(w, "rate_limited", http.StatusTooManyRequests)
	case a.Status != 0:
		http.Error(w, http.StatusText(a.Status), a.Status)
	default:
		return a, false
	}
	return a, true
}

func (s *Server) answer(r request) answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[r.method]++
	r.channel = s.channelName(r)

	fault := s.takeFault(r)
	if fault.Hang || fault.Status != 0 || fault.Error != "" {
		return answer{Fault: fault}
	}
	if r.form.Get("token") != Token {
		return refuse("invalid_auth")
	}
	wait := fault.RetryAfter
	if wait == 0 {
		wait = s.throttle(r.method, r.channel, r.at)
	}
	if wait > 0 {
		wait = (wait + time.Second - 1).Truncate(time.Second)
		if !r.at.Before(s.holds[r.method].until) {
			s.holds[r.method] = hold{r.at, r.at.Add(wait)}
		}
		return answer{Fault: Fault{RetryAfter: wait}}
	}
	a := s.call(r)
	a.LoseReply, a.Delay = fault.LoseReply, fault.Delay
	return a
}
