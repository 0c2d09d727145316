package hosts

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

const password = "s3cret:p@ss/w#rd"

// certificate returns a self-signed certificate for 127.0.0.1 and its key, as PEM.
func certificate(t *testing.T) (cert, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	usertest.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	usertest.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	usertest.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

// writeAsServer puts a private file where the server's user can read it, and returns that user.
func writeAsServer(t *testing.T, db *pgtest.DB, name, text string) *syscall.Stat_t {
	info, err := os.Stat(db.Server.DataDir())
	usertest.Must(t, err)
	owner, path := info.Sys().(*syscall.Stat_t), filepath.Join(db.Server.DataDir(), name)
	usertest.Must(t, os.WriteFile(path, []byte(text), 0o600))
	usertest.Must(t, os.Chown(path, int(owner.Uid), int(owner.Gid)))
	return owner
}

// newTLSQueue returns a queue whose port takes only TLS and a password.
func newTLSQueue(t *testing.T) (db *pgtest.DB, cert string) {
	db = newQueue(t, pgserver.Options{TCP: true, HBA: "hostssl all all 127.0.0.1/32 scram-sha-256"})
	cert, key := certificate(t)
	writeAsServer(t, db, "server.crt", cert)
	writeAsServer(t, db, "server.key", key)
	for _, role := range []string{"admin", "watcher", "worker"} {
		db.Exec(t, fmt.Sprintf("alter role %s password '%s'", role, password))
	}
	db.Exec(t, "alter system set ssl = on")
	usertest.Must(t, db.Server.Stop(pgserver.Fast))
	usertest.Must(t, db.Server.Start(t.Context()))
	return db, cert
}

func pgpass(port int) string {
	return fmt.Sprintf("# all roles\n127.0.0.1:%d:*:*:%s\n", port, strings.ReplaceAll(password, ":", `\:`))
}

func TestThePipelineOnVariablesAndPgpass(t *testing.T) {
	t.Parallel()
	db, cert := newTLSQueue(t)
	user := usertest.New(t)
	user.Write(".pgpass", pgpass(db.Server.Port))
	user.Write(".postgresql/root.crt", cert)
	user.Env = []string{"PGHOST=127.0.0.1", fmt.Sprint("PGPORT=", db.Server.Port), "PGDATABASE=postgres", "PGUSER=watcher", "PGSSLMODE=verify-full"}
	user.Configure(jobsConfig("1h", "postgres://", "{url: user=worker}"))
	user.Do(0, "install", "--admin", "user=admin")
	user.Run()
	blindThenFix(t, user, db, "jobs", event.ByNotice)
}

func TestLoginsAsLibpqUsersWriteThem(t *testing.T) {
	t.Parallel()
	db, cert := newTLSQueue(t)
	db.Exec(t, "grant worker to watcher;"+addJob)
	files, port := usertest.New(t), db.Server.Port
	stranger, _ := certificate(t)
	root, otherRoot := files.Write("root.crt", cert), files.Write("other.crt", stranger)
	at := func(host, secret, options string) string {
		return fmt.Sprintf("postgresql://%s@%s:%d/postgres?%s", url.UserPassword("watcher", secret), host, port, options)
	}
	with := func(options string) string { return at("127.0.0.1", password, options) }
	pairs := fmt.Sprintf("host=127.0.0.1 port=%d dbname=postgres user=watcher", port)
	services := files.Write("services", "[jobs]\n"+strings.ReplaceAll(pairs, " ", "\n")+"\npassword="+password+"\n")

	for name, c := range map[string]struct {
		login   string
		env     []string
		refusal string
	}{
		"verify-full":       {login: with("sslmode=verify-full&sslrootcert=" + root)},
		"verify-ca":         {login: at("localhost", password, "sslmode=verify-ca&sslrootcert="+root)},
		"channel binding":   {login: with("sslmode=require&channel_binding=require")},
		"keepalives":        {login: with("keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3&tcp_user_timeout=9000")},
		"session options":   {login: with("connect_timeout=10&target_session_attrs=read-write&options=-c%20search_path%3Dpublic&application_name=a&fallback_application_name=b")},
		"encryption":        {login: with("gssencmode=disable&sslsni=1&sslcompression=0&ssl_min_protocol_version=TLSv1.2")},
		"newer options":     {login: with("sslnegotiation=postgres&require_auth=scram-sha-256&load_balance_hosts=disable&sslcertmode=allow&gssdelegation=0")},
		"hostaddr":          {login: at("localhost", password, "hostaddr=127.0.0.1")},
		"PGPASSWORD":        {login: pairs, env: []string{"PGPASSWORD=" + password, "PGSSLMODE=verify-full", "PGSSLROOTCERT=" + root}},
		"PGPASSFILE":        {login: pairs, env: []string{"PGPASSFILE=" + files.Write("passwords", pgpass(port))}},
		"service":           {login: "service=jobs", env: []string{"PGSERVICEFILE=" + services}},
		"another root":      {login: with("sslmode=verify-full&sslrootcert=" + otherRoot), refusal: "certificate"},
		"another name":      {login: at("localhost", password, "sslmode=verify-full&sslrootcert="+root), refusal: "certificate"},
		"a missing root":    {login: with("sslmode=verify-full&sslrootcert=nowhere.crt"), refusal: "nowhere.crt"},
		"a revocation list": {login: with("sslcrl=revoked.pem"), refusal: "sslcrl"},
		"no TLS":            {login: with("sslmode=disable"), refusal: "pg_hba.conf"},
		"a wrong password":  {login: at("127.0.0.1", password+"!", ""), refusal: "password"},
	} {
		t.Run(name, func(t *testing.T) {
			user, status := usertest.New(t), 0
			user.Env = c.env
			if c.refusal != "" {
				status = 2
			}
			check := user.Do(status, usertest.ByFlags("check", "--database", c.login, "--table", "jobs", "--pending", "status = 'pending'", "--worker-role", "worker")...)
			if said := check.Stdout() + check.Stderr(); !strings.Contains(said, c.refusal) || strings.Contains(said, "s3cret") {
				t.Errorf("want %q and no password in:\n%s", c.refusal, said)
			}
		})
	}
}
