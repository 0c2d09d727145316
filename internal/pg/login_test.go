package pg_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

func TestParseLoginNamesTheProblemButNotThePassword(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"postgres://app:s3cret@db:port/app":                           "not a valid connection string",
		"postgres://app:1/s3cret@db/app":                              "percent-encode",
		"postgres://app:s3cret@db/app?sslcrl=list":                    "cannot enforce the option sslcrl",
		"postgres://app:s3cret@db/app?gssencmode=require":             "gssencmode=require",
		"host=db password=s3cret sslmode=verify-ca sslrootcert=/none": "cannot read a file",
	} {
		_, err := pg.ParseLogin(config.Secret(url))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v, want %q", url, err, want)
		}
	}
	if login := parse(t, "host=db user=app keepalives=1"); login.User != "app" || login.Database != "app" {
		t.Errorf("the database should default to the user: %s, %s", login.User, login.Database)
	}
}

func TestAWorkersLoginTakesNoSettingFromThisHost(t *testing.T) {
	t.Setenv("PGTZ", "Asia/Tokyo")
	t.Setenv("PGOPTIONS", "-c app.tenant=a")
	t.Setenv("PGAPPNAME", "cron")
	for url, want := range map[config.Secret]string{
		"postgres://app@db/app":                      "map[]",
		"postgres://app@db/app?timezone=Asia/Tokyo":  "map[timezone:Asia/Tokyo]",
		"host=db options='-c timezone=UTC'":          "map[options:-c timezone=UTC]",
		"host=db application_name=cron timezone=UTC": "map[application_name:cron timezone:UTC]",
	} {
		if login, err := pg.ParseWorkerLogin(url); err != nil || fmt.Sprint(login.Params) != want {
			t.Errorf("%s: got %v, %v, want %s", url.Reveal(), login.Params, err, want)
		}
	}
}
