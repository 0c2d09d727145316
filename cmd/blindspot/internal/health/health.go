// Package health tells whether blindspot itself is doing its job: over HTTP, to
// a dead-man service, and to the status command.
package health

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

// probeSlack is how late a verdict may be beyond two intervals, since sweeps back
// off on a slow table.
const probeSlack = 2 * time.Minute

// Report is what one running process says of itself.
type Report struct {
	Queues    []event.Heartbeat `json:"queues,omitempty"`    // those that this process leads
	Standby   []string          `json:"standby,omitempty"`   // those that another leads
	Unstored  int               `json:"unstored"`            // events waiting for NATS
	Receivers []Receiver        `json:"receivers,omitempty"` // those that it runs a notifier for
	Problems  []string          `json:"problems,omitempty"`  // whole sentences, free of secrets

	// Detector is set if this process runs one. Each queue must then be in Queues or Standby.
	Detector bool `json:"-"`
	// Identities gives the database of each queue, where the detector has reached it.
	Identities map[string]pg.Identity `json:"-"`
	// Unconfirmed are the queues of Standby whose leader may be watching another database.
	Unconfirmed []string `json:"-"`
	// ReloadRefused is set while the last reload has left an older config in force.
	ReloadRefused bool `json:"reload_refused,omitempty"`
}

// Receiver is one process's account of its alerts to one receiver.
type Receiver struct {
	Name      string `json:"name"` // its key in the config
	Waiting   int    `json:"waiting"`
	Delivered uint64 `json:"delivered"`
}

type server struct {
	cfg    *config.Config
	conn   *stream.Conn
	report func() Report
	log    *slog.Logger
	logins map[string]pg.Login // by queue
}

// Serve answers /metrics, /healthz, /queues and status requests, and calls the ping URL,
// until ctx ends. It calls report from several goroutines.
func Serve(ctx context.Context, cfg *config.Config, conn *stream.Conn, report func() Report, log *slog.Logger) error {
	s := &server{cfg: cfg, conn: conn, report: report, log: log, logins: loginsOf(cfg)}
	requests, err := conn.NATS.Subscribe(statusSubject(conn), s.answer)
	if err != nil {
		return fmt.Errorf("listen for status requests: %w", err)
	}
	defer func() { _ = requests.Unsubscribe() }()

	group, ctx := errgroup.WithContext(ctx)
	if cfg.HTTP != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.HTTP)
		if err != nil {
			return fmt.Errorf("cannot serve /metrics and /healthz: %w; give `http` a free address of this host", err)
		}
		log.Info("serving /metrics and /healthz", "address", listener.Addr().String())
		group.Go(func() error { return s.serveHTTP(ctx, listener) })
	}
	if cfg.PingURL != "" {
		group.Go(func() error { s.keepPinging(ctx); return nil })
	}
	<-ctx.Done()
	return group.Wait()
}

func (s *server) serveHTTP(ctx context.Context, listener net.Listener) error {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", s.metrics())
	routes.HandleFunc("GET /healthz", s.healthz)
	routes.HandleFunc("GET /queues/{name}", s.queue)
	web := &http.Server{
		Handler:      routes,
		ReadTimeout:  10 * time.Second,
		WriteTimeout: 30 * time.Second,
		IdleTimeout:  5 * time.Minute,
		ErrorLog:     slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = web.Close() })()
	if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve /metrics and /healthz: %w", err)
	}
	return nil
}

func reply(w http.ResponseWriter, code int, body string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, humanize.Lines(body)+"\n")
}

func (s *server) healthz(w http.ResponseWriter, _ *http.Request) {
	if problems := s.problems(s.report()); len(problems) > 0 {
		reply(w, http.StatusServiceUnavailable, strings.Join(problems, "\n"))
		return
	}
	reply(w, http.StatusOK, "ok")
}

// problems lists what keeps this process from its job. A blind queue is not one:
// finding it is the job.
func (s *server) problems(r Report) []string {
	problems := s.ownProblems(r)
	if down := s.conn.Down(); down != nil && len(r.Problems) == 0 {
		problems = append(problems, fmt.Sprintf("No event can be passed on: %v.", down))
	}
	for _, heartbeat := range r.Queues {
		if heartbeat.State == event.Unknown {
			problems = append(problems, "The state of queue "+heartbeat.Queue+" is unknown.")
		}
	}
	return problems
}

// ownProblems are those that `status` cannot see in the queues' states.
func (s *server) ownProblems(r Report) []string {
	problems := slices.Clone(r.Problems)
	for _, name := range s.overdue(r) {
		problems = append(problems, "Queue "+name+" is not being probed.")
	}
	if len(r.Unconfirmed) > 0 {
		problems = append(problems, "A standby cannot confirm that the leader of "+nameQueues(r.Unconfirmed)+
			" watches the same database. Check that both can reach it. "+separateDeployments)
	}
	return problems
}

// overdue names the queues that this process should have probed by now. A queue
// whose detector is stuck is among them, as the report leaves it out.
func (s *server) overdue(r Report) []string {
	if len(r.Receivers) > 0 && !r.Detector {
		return nil
	}
	covered := make(map[string]bool, len(s.cfg.Queues))
	for _, name := range r.Standby {
		covered[name] = true
	}
	for _, heartbeat := range r.Queues {
		// An unknown queue is tried again and again, and is reported as unknown.
		covered[heartbeat.Queue] = heartbeat.State == event.Unknown || time.Since(heartbeat.LookedAt) < 2*s.cfg.Interval+probeSlack
	}
	var overdue []string
	for _, queue := range s.cfg.Queues {
		if !covered[queue.Name] {
			overdue = append(overdue, queue.Name)
		}
	}
	return overdue
}
