package stream_test

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestServeWaitsForNATSAndOpenDoesNot(t *testing.T) {
	t.Parallel()
	outside := streamtest.NewServer(t)
	outside.Stop()
	cfg := outside.Config(t)
	_, err := stream.Open(t.Context(), cfg)
	wantError(t, err, "cannot connect to NATS")
	conn := streamtest.Serve(t, cfg)
	wantError(t, conn.Publish(streamtest.Patient(t), anEvent()), "not connected")
	outside.Start()
	holds(t, conn, 0)
}

func TestPasswordsAreNeverShown(t *testing.T) {
	t.Parallel()
	outside := streamtest.NewServer(t, func(o *server.Options) { o.Username, o.Password = "me", "right" })
	cfg := outside.Config(t)
	for login, want := range map[string]string{"me:hunter2": "Authorization", "me:hunter2%zz": "not a URL", "me:hunter2/x": "not a URL"} {
		cfg.NATS.URL = config.Secret(strings.Replace(outside.URL(), "//", "//"+login+"@", 1))
		_, err := stream.Open(t.Context(), cfg)
		wantError(t, err, want)
	}
	cfg.NATS.URL = config.Secret(strings.Replace(outside.URL(), "//", "//me:hunter2@", 1))
	conn := streamtest.Serve(t, cfg)
	wait.For(t, "the reason", func() bool { return strings.Contains(strings.ToLower(conn.Down().Error()), "authorization") })
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

// The account is like a hosted one, which demands a size of every stream, and
// the user has the permissions that docs/nats.md lists.
func TestCredentialsFile(t *testing.T) {
	t.Parallel()
	create := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(kind)
		must(t, err)
		public, err := pair.PublicKey()
		must(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		must(t, err)
		return token
	}
	operator, operatorID := create(nkeys.PrefixByteOperator)
	_, systemID := create(nkeys.PrefixByteAccount)
	account, accountID := create(nkeys.PrefixByteAccount)
	user, userID := create(nkeys.PrefixByteUser)
	accountClaims, userClaims := jwt.NewAccountClaims(accountID), jwt.NewUserClaims(userID)
	accountClaims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: 4 << 30, Streams: -1, Consumer: -1, MaxBytesRequired: true}
	userClaims.Pub.Allow.Add("blindspot.>", "blindspot-replay.>", "blindspot-status", "blindspot-notifier.*", "_INBOX.>", "$JS.API.>", "$JS.ACK.>", "$JS.FC.>", "$KV.>")
	userClaims.Sub.Allow.Add("blindspot.>", "blindspot-status", "blindspot-notifier.*", "_INBOX.>")
	accounts := &server.MemAccResolver{}
	must(t, errors.Join(accounts.Store(accountID, sign(accountClaims, operator)), accounts.Store(systemID, sign(jwt.NewAccountClaims(systemID), operator))))
	cfg := streamtest.NewServer(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{operatorID}, accounts, systemID
	}).Config(t)

	cfg.NATS.Creds = filepath.Join(t.TempDir(), "missing.creds")
	_, err := stream.Serve(t.Context(), cfg, slog.Default())
	wantError(t, err, "missing.creds")
	seed, _ := user.Seed()
	creds, err := jwt.FormatUserConfig(sign(userClaims, account), seed)
	must(t, err)
	cfg.NATS.Creds = writeFile(t, creds)
	conn := streamtest.Serve(t, cfg)
	must(t, conn.Publish(streamtest.Patient(t), anEvent()))
	bucket, err := conn.Bucket(streamtest.Patient(t), "notes")
	must(t, err)
	if _, err := bucket.Put(streamtest.Patient(t), "key", nil); err != nil || bucket.Bucket() != "BLINDSPOT_notes" {
		t.Errorf("bucket %s: %v", bucket.Bucket(), err)
	}
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "test"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	files := config.TLS{
		Cert: writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		Key:  writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}
	files.CA = files.Cert
	cfg := streamtest.NewServer(t, func(o *server.Options) {
		o.TLSConfig, err = server.GenTLSConfig(&server.TLSConfigOpts{CertFile: files.Cert, KeyFile: files.Key, CaFile: files.CA, Verify: true})
		must(t, err)
		o.TLSConfig.MinVersion, o.TLSTimeout = tls.VersionTLS13, 30
	}).Config(t)
	_, err = stream.Open(t.Context(), cfg)
	wantError(t, err, "certificate")
	cfg.NATS.TLS = files
	holds(t, streamtest.Serve(t, cfg), 0)
}

func TestAStreamMadeBeforehand(t *testing.T) {
	t.Parallel()
	conn := streamtest.New(t)
	all := []string{"blindspot.>"}
	for want, made := range map[string]jetstream.StreamConfig{
		"":                                  {Subjects: all, MaxAge: time.Hour},
		"does not store blindspot.change.*": {Subjects: []string{"blindspot.state.>", "blindspot.change.jobs"}},
		"WorkQueue retention":               {Subjects: all, Retention: jetstream.WorkQueuePolicy},
		"Interest retention":                {Subjects: all, Retention: jetstream.InterestPolicy},
		"no_ack":                            {Subjects: all, NoAck: true},
		"newer blindspot":                   {Subjects: all, Metadata: map[string]string{"blindspot.format": "2"}},
	} {
		made.Name = "BLINDSPOT"
		_, err := conn.JS.CreateStream(streamtest.Patient(t), made)
		must(t, err)
		_, err = conn.Stream(streamtest.Patient(t))
		if want != "" {
			wantError(t, err, want)
		} else if must(t, err); retention(t, conn) != time.Hour {
			t.Error("the stream was changed")
		}
		must(t, conn.JS.DeleteStream(streamtest.Patient(t), made.Name))
	}
}

func retention(t *testing.T, conn *stream.Conn) time.Duration {
	_, err := conn.Stream(streamtest.Patient(t))
	must(t, err)
	s, err := conn.Stream(streamtest.Patient(t))
	must(t, err)
	return s.CachedInfo().Config.MaxAge
}

func TestOnlyRunChangesRetention(t *testing.T) {
	t.Parallel()
	cfg := streamtest.NewServer(t).Config(t)
	first := retention(t, streamtest.Serve(t, cfg))
	cfg.NATS.Retention = time.Minute
	command, err := stream.Open(t.Context(), cfg)
	must(t, err)
	defer command.Close()
	if got := retention(t, command); got != first {
		t.Errorf("a short command changed retention to %s", got)
	}
	if got := retention(t, streamtest.Serve(t, cfg)); got != time.Minute {
		t.Errorf("retention is %s", got)
	}
}

func TestRetentionIsChangedEvenIfTheFirstTryFails(t *testing.T) {
	t.Parallel()
	outside := streamtest.NewServer(t)
	cfg := outside.Config(t)
	direct := streamtest.Serve(t, cfg)
	before := retention(t, direct)
	proxy := streamtest.NewProxy(t, outside)
	cfg.NATS.URL, cfg.NATS.Retention = config.Secret(proxy.URL()), time.Minute
	conn := streamtest.Serve(t, cfg)

	proxy.CutAtRequest("STREAM.UPDATE")
	ctx, cancel := conn.Request(t.Context(), time.Minute)
	defer cancel()
	_, err := conn.Stream(ctx)
	must(t, err)
	if got := retention(t, direct); got != before {
		t.Fatalf("the first try changed retention to %s", got)
	}
	proxy.Restore()
	wait.For(t, "the new retention", func() bool { return retention(t, direct) == time.Minute })
}

// serveVersion runs enough of a server for a client to connect and learn its version.
func serveVersion(t *testing.T, version string) *config.Config {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		fmt.Fprintf(client, "INFO {\"version\":%q,\"headers\":true,\"max_payload\":1024}\r\n", version)
		for lines := bufio.NewScanner(client); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(client, "PONG\r\n")
			}
		}
	}()
	cfg := streamtest.Config(t)
	cfg.NATS.URL = config.Secret("nats://" + listener.Addr().String())
	return cfg
}

func TestAServerBefore210IsRefused(t *testing.T) {
	t.Parallel()
	_, err := stream.Open(t.Context(), serveVersion(t, "2.9.10"))
	wantError(t, err, "version 2.9, and blindspot needs 2.10")
	_, err = stream.Serve(t.Context(), serveVersion(t, "1.14.0"), slog.New(slog.DiscardHandler))
	wantError(t, err, "needs 2.10")
	for _, version := range []string{"2.10.0-RC.1", "3.0.0"} {
		conn, err := stream.Open(t.Context(), serveVersion(t, version))
		must(t, err)
		conn.Close()
	}
}
