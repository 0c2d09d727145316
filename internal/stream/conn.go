// Package stream is the event store: NATS JetStream, embedded or outside.
package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// ErrNoStore means that the data directory holds no embedded store yet.
var ErrNoStore = errors.New("no events have been stored yet")

// handshakeLimit is short, so that a server that is silent gives way to the next.
var handshakeLimit = nats.DefaultTimeout

// Conn is a connection to the event store. It reconnects until it is closed.
type Conn struct {
	NATS     *nats.Conn
	JS       jetstream.JetStream
	Subjects event.Subjects
	// Environment goes into every event. Change it only while nothing publishes.
	Environment string

	settings config.NATS
	log      *slog.Logger
	host     *host // nil with an outside server

	applyLimits atomic.Bool // the configured limits are yet to be applied to the stream
	checked     atomic.Bool // the stream has been seen to serve
	lastFailure atomic.Pointer[string]
	closeOnce   sync.Once
	requests    sync.Map // of *context.CancelFunc, for Request

	open        context.Context // ends at Close
	stopRetries context.CancelFunc
	retries     sync.WaitGroup
}

// Serve connects `run` to the store, embedding a server if the config names none.
// It returns even while NATS is down; requests then fail at once. The connection
// outlives ctx, so that a shutdown can still flush: end it with Close.
func Serve(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Conn, error) {
	c := newConn(cfg, log)
	c.applyLimits.Store(true)
	if cfg.NATS.URL == "" {
		var err error
		if c.host, err = hostForRun(ctx, cfg.DataDir, log); err != nil {
			return nil, err
		}
	}
	// Unbuffered, so that a publish that failed cannot land after a reconnect.
	if err := c.connect(nats.RetryOnFailedConnect(true), nats.ReconnectBufSize(-1)); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Open connects a short command to the store. An embedded store is reached
// through the process that has it open, or else opened until Close.
func Open(ctx context.Context, cfg *config.Config) (*Conn, error) {
	c := newConn(cfg, slog.New(slog.DiscardHandler))
	var err error
	if cfg.NATS.URL != "" {
		err = c.connect()
	} else {
		c.host = newHost(cfg.DataDir, c.log)
		err = c.host.visit(ctx, c.connect)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func newConn(cfg *config.Config, log *slog.Logger) *Conn {
	c := &Conn{Subjects: event.Subjects{Prefix: cfg.NATS.Prefix}, Environment: cfg.Environment, settings: cfg.NATS, log: log}
	c.open, c.stopRetries = context.WithCancel(context.Background())
	if cfg.NATS.URL == "" {
		c.settings.Replicas = 1
	}
	return c
}

func (c *Conn) connect(options ...nats.Option) error {
	options = append(options,
		nats.Name("blindspot"),
		nats.Timeout(handshakeLimit),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.FlusherTimeout(5*time.Second),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(c.disconnected),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { c.failed(err) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.failed(err) }),
		nats.ConnectHandler(c.connected),
		nats.ReconnectHandler(c.connected),
	)
	address := c.settings.URL.Reveal()
	if c.host != nil {
		// The dialer ignores the address: the port is read anew for each attempt.
		address = "nats://" + loopback
		options = append(options, nats.SetCustomDialer(c.host), nats.TokenHandler(c.host.token),
			nats.ReconnectWait(100*time.Millisecond), nats.ReconnectJitter(0, 0))
	} else {
		options = append(options, outsideOptions(c.settings)...)
	}

	var err error
	c.NATS, err = nats.Connect(address, options...)
	if _, quotesURL := errors.AsType[*url.Error](err); quotesURL {
		return errors.New("nats.url is not a URL: write nats://[user:password@]host:port, and percent-encode special characters in the password")
	}
	if err != nil && c.host != nil {
		return fmt.Errorf("cannot connect to the embedded NATS server: %w", err)
	}
	if err != nil {
		return fmt.Errorf("cannot connect to NATS: %w; check that it is up, and nats.url, nats.creds and nats.tls", err)
	}
	var patience []jetstream.JetStreamOpt
	if c.host != nil {
		// The embedded server answers after an fsync, which a busy disk can hold up for seconds.
		patience = append(patience, jetstream.WithDefaultTimeout(30*time.Second))
	}
	if c.JS, err = jetstream.New(c.NATS, patience...); err != nil {
		return err
	}
	return c.checkVersion()
}

// checkVersion refuses a server before 2.10, which lacks stream metadata and
// consumers of several subjects. It passes while there is no connection.
func (c *Conn) checkVersion() error {
	version := c.NATS.ConnectedServerVersion()
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && (major < 2 || major == 2 && minor < 10) {
		return fmt.Errorf("the NATS server is version %d.%d, and blindspot needs 2.10 or later: upgrade it, or leave nats.url out to use the embedded server", major, minor)
	}
	return nil
}

func outsideOptions(settings config.NATS) []nats.Option {
	options := []nats.Option{
		nats.PingInterval(3 * time.Second),
		nats.ReconnectWait(500 * time.Millisecond),
		nats.ReconnectJitter(100*time.Millisecond, 100*time.Millisecond),
	}
	if settings.Creds != "" {
		options = append(options, nats.UserCredentials(settings.Creds))
	}
	if settings.TLS.CA != "" {
		options = append(options, nats.RootCAs(settings.TLS.CA))
	}
	if settings.TLS.Cert != "" {
		options = append(options, nats.ClientCert(settings.TLS.Cert, settings.TLS.Key))
	}
	return options
}

// failed logs a reason once, however many attempts in a row give it.
func (c *Conn) failed(err error) {
	if err == nil {
		return
	}
	reason := strings.TrimPrefix(err.Error(), "nats: ")
	if last := c.lastFailure.Swap(&reason); last == nil || *last != reason {
		c.log.Warn("the connection to NATS has failed", "error", reason)
	}
}

func (c *Conn) connected(*nats.Conn) {
	if c.lastFailure.Swap(nil) != nil {
		c.log.Info("connected to NATS")
	}
}

func (c *Conn) disconnected(_ *nats.Conn, err error) {
	c.failed(err)
	for cancel := range c.requests.Range {
		(*cancel.(*context.CancelFunc))()
	}
}

// Request returns a context for a request that will be retried. It ends after the
// limit, or as soon as the connection is lost, when no reply can come any more.
func (c *Conn) Request(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	c.requests.Store(&cancel, nil)
	return ctx, func() {
		c.requests.Delete(&cancel)
		cancel()
	}
}

// Down returns nil while there is a connection, and otherwise why there is none.
func (c *Conn) Down() error {
	if c.NATS.IsConnected() {
		return nil
	}
	if reason := c.lastFailure.Load(); reason != nil {
		return fmt.Errorf("not connected to NATS: %s", *reason)
	}
	return errors.New("not connected to NATS")
}

// Close disconnects, and stops the embedded server if this process runs it.
// Closing twice is harmless.
func (c *Conn) Close() {
	c.closeOnce.Do(func() {
		c.stopRetries()
		c.retries.Wait()
		if c.NATS != nil {
			c.NATS.Close()
		}
		if c.host != nil {
			c.host.close()
		}
	})
}
