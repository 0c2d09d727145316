package config_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"
)

func TestAnyExpandedPasswordReadsRight(t *testing.T) {
	characters := rapid.OneOf(rapid.RuneFrom([]rune(" \t'\"\\@:/?#%&=+,${}[]é")), rapid.RuneFrom([]rune("ab40")))
	rapid.Check(t, func(rt *rapid.T) {
		password := rapid.StringOfN(characters, 1, 12, -1).Filter(func(s string) bool { return strings.TrimSpace(s) != "" }).Draw(rt, "password")
		t.Setenv("PW", password)
		t.Setenv("LOGIN", "u:"+password)
		t.Setenv("HOST", "h:6543")
		t.Setenv("BASE", "postgres://u@h:6543/db")
		for _, login := range []string{
			"postgres://u:${PW}@${HOST}/db", "postgresql://${LOGIN}@h:6543/db", "${BASE}?password=${PW}&sslmode=disable",
			"host=h port=6543 password=${PW} user=u dbname=db", "host=h port=6543 user=u password = '${PW}' dbname=db",
			"host=h port=6543 user=u dbname=db password=${PW}",
		} {
			q := parse(rt, strings.Replace(minimal, "postgres://watcher@db/app", login, 1)).Queues[0]
			got, err := pgx.ParseConfig(q.Database.Reveal())
			if err != nil || got.Password != password || got.User != "u" || got.Host != "h" || got.Port != 6543 || got.Database != "db" {
				rt.Fatalf("%s became %s: %v", login, q.Database.Reveal(), err)
			}
		}
		servers := parse(rt, "nats:\n  url: nats://u:${PW}@a,nats://u:${PW}@b").NATS.URL.Reveal()
		for server := range strings.SplitSeq(servers, ",") {
			if u, err := url.Parse(server); err != nil || u.User.String() != url.UserPassword("u", password).String() {
				rt.Fatalf("became %s: %v", servers, err)
			}
		}
	})
}

func TestDollarsInSQL(t *testing.T) {
	t.Setenv("Q", "mail")
	t.Setenv("NESTED", "${Q}")
	for written, want := range map[string]string{
		`a = '${Q}' and b = $$${Q}$$`:       `a = 'mail' and b = $$mail$$`,
		`a = '\${Q}' and b = '${NESTED}'`:   `a = '${Q}' and b = '${Q}'`,
		`a @> $${"k":1}$$ or b = $t${Q}$t$`: `a @> $${"k":1}$$ or b = $t${Q}$t$`,
		`a ~ '^x$' and b$1 = '$1;)'`:        `a ~ '^x$' and b$1 = '$1;)'`,
	} {
		equal(t, parse(t, strings.Replace(minimal, "status = 'pending'", written, 1)).Queues[0].Pending, want)
	}
}
