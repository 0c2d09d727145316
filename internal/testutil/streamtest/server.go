package streamtest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

const startTimeout = time.Minute

// Server is an outside NATS server that keeps its port and its store when it is
// stopped and started again.
type Server struct {
	t       testing.TB
	options *server.Options
	running *server.Server
}

// NewServer starts a server with JetStream, until the test ends.
func NewServer(t testing.TB, adjust ...func(*server.Options)) *Server {
	t.Helper()
	s := &Server{t: t, options: &server.Options{
		Host: "127.0.0.1", Port: FreePort(t), NoSigs: true, NoLog: true, AuthTimeout: startTimeout.Seconds(),
		JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: 1 << 40, JetStreamMaxMemory: 64 << 20,
	}}
	for _, f := range adjust {
		f(s.options)
	}
	t.Cleanup(s.Stop)
	s.Start()
	return s
}

// FreePort returns a port that no outgoing connection takes while its server is stopped.
func FreePort(t testing.TB) int {
	t.Helper()
	port, err := pgserver.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return port
}

// URL returns the server's address.
func (s *Server) URL() string { return fmt.Sprintf("nats://127.0.0.1:%d", s.options.Port) }

// Config returns a config for this server, with a fresh data directory.
func (s *Server) Config(t testing.TB) *config.Config {
	t.Helper()
	cfg := Config(t)
	cfg.NATS.URL = config.Secret(s.URL())
	return cfg
}

// Start starts a stopped server.
func (s *Server) Start() {
	s.t.Helper()
	if s.running != nil {
		return
	}
	var err error
	if s.running, err = server.NewServer(s.options.Clone()); err != nil {
		s.t.Fatal(err)
	}
	s.running.Start()
	if !s.running.ReadyForConnections(startTimeout) {
		s.t.Fatal("the NATS server did not start")
	}
}

// Stop stops a running server.
func (s *Server) Stop() {
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Cluster is three servers that share a JetStream.
type Cluster struct {
	Servers []*Server
}

// NewCluster starts a cluster and waits until it can place three replicas.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	ports := []int{FreePort(t), FreePort(t), FreePort(t)}
	routes := fmt.Sprintf("nats://127.0.0.1:%d,nats://127.0.0.1:%d,nats://127.0.0.1:%d", ports[0], ports[1], ports[2])
	c := &Cluster{}
	for _, port := range ports {
		c.Servers = append(c.Servers, NewServer(t, func(o *server.Options) {
			o.ServerName = fmt.Sprint("node-", port)
			o.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port}
			o.Routes = server.RoutesFromStr(routes)
		}))
	}
	c.await(t, "three peers", func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == len(ports) })
	return c
}

// Config returns a config for this cluster, with three replicas and a fresh data directory.
func (c *Cluster) Config(t testing.TB) *config.Config {
	t.Helper()
	var urls []string
	for _, s := range c.Servers {
		urls = append(urls, s.URL())
	}
	cfg := Config(t)
	cfg.NATS.URL = config.Secret(strings.Join(urls, ","))
	cfg.NATS.Replicas = len(c.Servers)
	return cfg
}

// Leader waits for a stream to have a leader, and returns it.
func (c *Cluster) Leader(t testing.TB, stream string) *Server {
	t.Helper()
	return c.await(t, "a leader of "+stream, func(s *server.Server) bool {
		return s.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream)
	})
}

func (c *Cluster) await(t testing.TB, what string, holds func(*server.Server) bool) *Server {
	t.Helper()
	var found int
	wait.For(t, what, func() bool {
		found = slices.IndexFunc(c.Servers, func(s *Server) bool { return s.running != nil && holds(s.running) })
		return found >= 0
	})
	return c.Servers[found]
}
