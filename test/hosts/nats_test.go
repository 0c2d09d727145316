package hosts

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

// documented returns the subjects in one row of the manual's table of permissions.
func documented(t *testing.T, row string) []string {
	page, err := os.ReadFile("../../docs/nats.md")
	usertest.Must(t, err)
	cell := regexp.MustCompile("(?m)^\\| " + row + " \\| `(.*)` \\|$").FindSubmatch(page)
	if cell == nil {
		t.Fatalf("docs/nats.md has no permissions to %s", row)
	}
	return strings.Split(string(cell[1]), "`, `")
}

// newHostedNATS starts a server that takes only TLS and signed users, and writes
// ca.pem, owner.creds and blindspot.creds, which has the documented permissions.
func newHostedNATS(t *testing.T, user *usertest.User) (url string) {
	create := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(kind)
		usertest.Must(t, err)
		id, err := pair.PublicKey()
		usertest.Must(t, err)
		return pair, id
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		usertest.Must(t, err)
		return token
	}
	operator, operatorID := create(nkeys.PrefixByteOperator)
	_, systemID := create(nkeys.PrefixByteAccount)
	account, accountID := create(nkeys.PrefixByteAccount)
	limited := jwt.NewAccountClaims(accountID)
	limited.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: 1 << 30, Streams: -1, Consumer: -1, MaxBytesRequired: true}
	accounts := &server.MemAccResolver{}
	usertest.Must(t, accounts.Store(accountID, sign(limited, operator)))
	usertest.Must(t, accounts.Store(systemID, sign(jwt.NewAccountClaims(systemID), operator)))

	for name, permissions := range map[string]jwt.Permissions{
		"owner.creds":     {},
		"blindspot.creds": {Pub: jwt.Permission{Allow: documented(t, "publish")}, Sub: jwt.Permission{Allow: documented(t, "subscribe")}},
	} {
		pair, id := create(nkeys.PrefixByteUser)
		claims := jwt.NewUserClaims(id)
		claims.Permissions = permissions
		seed, _ := pair.Seed()
		creds, err := jwt.FormatUserConfig(sign(claims, account), seed)
		usertest.Must(t, err)
		user.Write(name, string(creds))
	}

	cert, key := certificate(t)
	secure, err := server.GenTLSConfig(&server.TLSConfigOpts{CertFile: user.Write("ca.pem", cert), KeyFile: user.Write("server.pem", key)})
	usertest.Must(t, err)
	return strings.Replace(streamtest.NewServer(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{operatorID}, accounts, systemID
		o.TLSConfig, o.TLSTimeout, o.AuthTimeout = secure, 30, 30
	}).URL(), "nats:", "tls:", 1)
}

func TestNATSWithCredentialsTLSAndAStreamMadeBeforehand(t *testing.T) {
	t.Parallel()
	db, user := newQueue(t, pgserver.Options{}), usertest.New(t)
	url := newHostedNATS(t, user)
	owner, err := nats.Connect(url, nats.UserCredentials(user.Home+"/owner.creds"), nats.RootCAs(user.Home+"/ca.pem"), nats.Timeout(time.Minute))
	usertest.Must(t, err)
	t.Cleanup(owner.Close)
	js, err := jetstream.New(owner, jetstream.WithDefaultTimeout(time.Minute))
	usertest.Must(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "OPS", Subjects: []string{"blindspot.state.*", "blindspot.change.*"}, MaxAge: time.Hour, MaxBytes: 8 << 20,
	})
	usertest.Must(t, err)
	slack, err := slackfake.Start(slackfake.Options{})
	usertest.Must(t, err)
	t.Cleanup(slack.Close)

	user.Configure(jobsConfig("100ms", db.URL("watcher"), byURL(db.URL("worker"))) + fmt.Sprintf(`
nats: {url: %q, creds: blindspot.creds, tls: {ca: ca.pem}, stream: OPS}
slack: {token: %s, channel: "#ops", api_url: %q}
`, url, slackfake.Token, slack.APIURL()))
	detector, notifier := user.Run("--only", "detector"), user.Run("--only", "notifier")
	blindThenFix(t, user, db, "jobs", event.BySweep)
	wait.For(t, "the alert and its end in Slack", func() bool { return len(slack.Messages()) >= 2 })

	wait.For(t, "status to hear both halves", func() bool { _, status := user.Try("status"); return status == 0 })

	replayed, err := owner.SubscribeSync("blindspot-replay.>")
	usertest.Must(t, err)
	usertest.Must(t, owner.Flush())
	for _, command := range []string{"replay --publish", "incidents", "postmortem", "drill", "silence jobs --for 1h"} {
		if said := user.Do(0, strings.Fields(command)...).Stderr(); strings.Contains(strings.ToLower(said), "permission") {
			t.Errorf("%s: %s", command, said)
		}
	}
	_, err = replayed.NextMsg(time.Minute)
	usertest.Must(t, err)

	if detector.Stop() != 0 || notifier.Stop() != 0 || strings.Contains(strings.ToLower(detector.Stderr()+notifier.Stderr()), "permission") {
		t.Error("run was refused something")
	}
	info, err := stream.Info(t.Context())
	usertest.Must(t, err)
	if info.State.Msgs < 3 || info.Config.MaxAge != time.Hour || info.Config.MaxBytes != 8<<20 {
		t.Errorf("the stream was changed, or not used: %+v", info)
	}
}
