package usertest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// Slack is a channel in which @here is called for incidents.
type Slack struct {
	t      *testing.T
	server *slackfake.Server
}

// ConfigureWithDefaults writes blindspot.yaml with nothing added but a Slack stand-in.
func (u *User) ConfigureWithDefaults(yaml string) *Slack {
	server, err := slackfake.Start(slackfake.Options{})
	Must(u.t, err)
	u.t.Cleanup(func() {
		server.Close()
		if violations := server.Violations(); len(violations) > 0 {
			u.t.Errorf("Slack's limits were broken: %q", violations)
		}
	})
	u.Write("blindspot.yaml", fmt.Sprintf("slack: {token: %s, api_url: %q, channel: '#ops', mention: '@here'}\n%s", slackfake.Token, server.APIURL(), yaml))
	return &Slack{t: u.t, server: server}
}

func (s *Slack) await(what, text string) (message slackfake.Message) {
	s.t.Helper()
	wait.For(s.t, "Slack to show "+what, func() bool {
		messages := s.server.Messages()
		i := slices.IndexFunc(messages, func(m slackfake.Message) bool { return strings.Contains(m.Render(), text) })
		if i >= 0 {
			message = messages[i]
		}
		return i >= 0
	})
	return message
}

// WantAlert checks an incident's first message as it was posted. A want that starts with "!" must be absent.
func (s *Slack) WantAlert(incident event.State, wants ...string) {
	s.t.Helper()
	alert := s.await("the alert", incident.Incident).Posted().Render()
	s.t.Log(alert)
	for _, want := range wants {
		if text, absent := strings.CutPrefix(want, "!"); strings.Contains(alert, text) == absent {
			s.t.Errorf("want %q in the alert", want)
		}
	}
}

// AwaitResolved waits until Slack shows an incident as over.
func (s *Slack) AwaitResolved(incident event.State) {
	s.t.Helper()
	s.await("the end", "blindspot postmortem "+incident.Incident)
}

// WantNoMention fails the test if anybody has been called.
func (s *Slack) WantNoMention() {
	s.t.Helper()
	for _, message := range s.server.Messages() {
		if text := message.Posted().Render(); strings.Contains(text, "@here") {
			s.t.Errorf("people were called:\n%s", text)
		}
	}
}
