package pg_test

import (
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func parse(t *testing.T, url string) pg.Login {
	t.Helper()
	login, err := pg.ParseLogin(config.Secret(url))
	if err != nil {
		t.Fatal(err)
	}
	return login
}

func newPool(t *testing.T, url string, size int) *pg.Pool {
	t.Helper()
	pool := pg.NewPool(parse(t, url), size)
	t.Cleanup(pool.CloseIdle)
	return pool
}

func TestIdentityTellsDatabasesAndClonesApart(t *testing.T) {
	t.Parallel()
	identify := func(url string) pg.Identity {
		t.Helper()
		identity, err := pg.Identify(t.Context(), newPool(t, url, 1))
		if err != nil {
			t.Fatal(err)
		}
		return identity
	}
	db, clone := pgtest.NewCluster(t, pgserver.Options{}), pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create role plain login; alter role plain set timezone = 'Asia/Tokyo'")

	own := identify(db.URL("postgres"))
	if got := identify(db.URL("plain")); got != own || own.System == "" || own.Database != "postgres" {
		t.Errorf("two logins to one database got %+v and %+v", own, got)
	}
	if got := identify(db.Server.URL("plain", "template1")); got.SameDatabase(own) || !got.SameServer(own) {
		t.Errorf("two databases on one server got %+v and %+v", own, got)
	}
	if got := identify(clone.URL("postgres")); got.System != own.System || got.SameServer(own) {
		t.Errorf("a server and its clone got %+v and %+v", own, got)
	}
	db.Exec(t, "revoke execute on function pg_control_system() from public")
	if got := identify(db.URL("plain")); got.System != "" || !got.SameDatabase(own) {
		t.Errorf("a role that may not read the system identifier got %+v, and a superuser %+v", got, own)
	}
}

func TestAStandbyIsRecognised(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create role reader login; alter role reader set default_transaction_read_only = on")
	standby, err := db.Server.StartStandby(t.Context(), pgserver.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = standby.Close() })

	for url, want := range map[string]bool{
		standby.URL("postgres", "postgres"):                                      true,
		standby.URL("postgres", "postgres") + "&target_session_attrs=read-write": true,
		standby.URL("postgres", "postgres") + "&target_session_attrs=standby":    true,
		standby.URL("nobody", "postgres"):                                        false,
		db.URL("reader") + "&target_session_attrs=read-write":                    false,
	} {
		_, err := parse(t, url).Connect(t.Context(), pg.Handlers{})
		if err == nil || pg.IsStandby(err) != want {
			t.Errorf("%s: IsStandby(%v) should be %t", url, err, want)
		}
	}
}
