// Package slackfake is a stand-in for Slack on loopback, for tests, benchmarks
// and the demo. It serves the few Web API methods that blindspot calls and one
// incoming webhook, holds callers to Slack's documented limits, and fails on demand.
package slackfake

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// Token is the one bot token that the server accepts.
	Token = "xoxb-stand-in" //nolint:gosec // opens nothing but this stand-in
	// WebhookChannel is where the webhook's messages land.
	WebhookChannel = "#webhook"

	webhookPath  = "/services/T0000/B0000/stand-in-secret"
	workspaceURL = "https://stand-in.example/"
	botUser      = "U0000BOT"
)

// Options vary the workspace. The zero value is Slack as documented, with an
// app made from docs/slack-manifest.yaml that is a member of every channel.
type Options struct {
	// Pace is the least time between two posts to a channel; the other rate
	// limits scale with it. Default: one second.
	Pace time.Duration
	// Scopes are the token's. Default: chat:write, channels:history, groups:history.
	Scopes []string
	// ReadableThreads lets the bot token call conversations.replies.
	ReadableThreads bool
	// OnMessage is called with each message as it is posted, and again after each edit.
	OnMessage func(Message)
}

// Server is a running stand-in. Its methods are safe for concurrent use.
type Server struct {
	options Options
	url     string
	http    *http.Server

	mu         sync.Mutex
	channels   []string // a channel's ID is made from its index
	messages   []*Message
	lastTS     int64
	changed    chan struct{} // closed and replaced whenever messages change
	violations []string
	calls      map[string]int
	recent     map[string][]time.Time // calls that count towards each rate limit
	holds      map[string]hold        // by method
	faults     []Fault
}

// New returns a stand-in that does not listen, for a test that calls ServeHTTP on a clock of its own.
func New(options Options) *Server {
	options.Pace = cmp.Or(options.Pace, time.Second)
	if options.Scopes == nil {
		options.Scopes = []string{"chat:write", "channels:history", "groups:history"}
	}
	s := &Server{
		options: options,
		url:     strings.TrimSuffix(workspaceURL, "/"),
		changed: make(chan struct{}),
		calls:   map[string]int{},
		recent:  map[string][]time.Time{},
		holds:   map[string]hold{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/{method}", s.serveAPI)
	mux.HandleFunc("POST "+webhookPath, s.serveWebhook)
	s.http = &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	return s
}

// Start serves on a free loopback port until Close.
func Start(options Options) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the Slack stand-in: %w", err)
	}
	s := New(options)
	s.url = "http://" + listener.Addr().String()
	go func() { _ = s.http.Serve(listener) }()
	return s, nil
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.http.Handler.ServeHTTP(w, r) }

// Close stops the server and drops any request that is hanging.
func (s *Server) Close() { _ = s.http.Close() }

// APIURL is the value for slack.api_url.
func (s *Server) APIURL() string { return s.url + "/api/" }

// WebhookURL is the value for slack.webhook_url.
func (s *Server) WebhookURL() string { return s.url + webhookPath }

// Messages returns every message that stands, replies too, in order of arrival.
func (s *Server) Messages() []Message {
	messages, _ := s.snapshot()
	return messages
}

// Wait returns the first message that matches, as soon as one is posted or edited to match.
func (s *Server) Wait(ctx context.Context, match func(Message) bool) (Message, error) {
	for {
		messages, changed := s.snapshot()
		if i := slices.IndexFunc(messages, match); i >= 0 {
			return messages[i], nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Message{}, fmt.Errorf("none of the %d messages in Slack is the one awaited: %w", len(messages), context.Cause(ctx))
		}
	}
}

// Violations lists each breach of a documented limit. Injected faults add none.
func (s *Server) Violations() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.violations)
}

// Calls counts the requests for a method, failed ones too.
func (s *Server) Calls(method string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[method]
}

// ChannelID returns the ID of a channel such as "#ops". Every name exists.
func (s *Server) ChannelID(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.channelID(name)
}

// Delete removes a message, as a person in the workspace might.
func (s *Server) Delete(ts string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(ts)
}

func (s *Server) snapshot() ([]Message, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	messages := make([]Message, len(s.messages))
	for i, m := range s.messages {
		messages[i] = *m
	}
	return messages, s.changed
}

func (s *Server) channelID(name string) string {
	if !slices.Contains(s.channels, name) {
		s.channels = append(s.channels, name)
	}
	return fmt.Sprintf("C%010d", slices.Index(s.channels, name))
}

func (s *Server) find(channel, ts string) *Message {
	for _, m := range s.messages {
		if m.Channel == channel && m.TS == ts {
			return m
		}
	}
	return nil
}

func (s *Server) remove(ts string) {
	s.messages = slices.DeleteFunc(s.messages, func(m *Message) bool { return m.TS == ts })
	s.announce()
}

func (s *Server) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}
