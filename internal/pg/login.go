// Package pg is how blindspot talks to PostgreSQL: statements sent in batches
// that are safe behind a transaction pooler, and a pool that keeps sessions with
// different histories apart.
package pg

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/blindspot-pg/blindspot/internal/config"
)

const defaultConnectTimeout = 5 * time.Second

// Login is a parsed connection string. Like libpq, it takes what the string
// leaves out from the PG* variables, the service file and .pgpass.
type Login struct {
	User     string
	Database string
	config   *pgconn.Config
}

// ParseLogin reads a URL or a key=value string. Its errors never quote it.
func ParseLogin(url config.Secret) (Login, error) {
	cfg, err := pgconn.ParseConfig(url.Reveal())
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return Login{}, fmt.Errorf("cannot read a file that the connection string names: %w", file)
	}
	// An "@" here is the tail of a password that held an unescaped "/" or "@".
	if err != nil || strings.Contains(cfg.Database, "@") || strings.Contains(cfg.Host, "@") {
		return Login{}, errors.New("not a valid connection string; write postgres://USER:PASSWORD@HOST:5432/DATABASE, " +
			"percent-encode special characters in the password, and check the options after \"?\"")
	}

	// libpq reads these itself, whereas pgx would send them to the server. Go
	// turns TCP keepalives on by default.
	maps.DeleteFunc(cfg.RuntimeParams, func(name, _ string) bool {
		return strings.HasPrefix(name, "keepalives") || name == "gssencmode" || name == "fallback_application_name"
	})
	cfg.RuntimeParams["client_encoding"] = "UTF8"
	if cfg.RuntimeParams["application_name"] == "" {
		cfg.RuntimeParams["application_name"] = "blindspot"
	}
	if cfg.ConnectTimeout == 0 {
		cfg.ConnectTimeout = defaultConnectTimeout
	}
	if cfg.ValidateConnect == nil {
		// A standby shows the past, and can neither listen nor test a claim.
		cfg.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	login := Login{User: cfg.User, Database: cfg.Database, config: cfg}
	if login.Database == "" {
		login.Database = login.User
	}
	return login, nil
}

// In returns the same login to another database.
func (l Login) In(database string) Login {
	l.Database, l.config = database, l.config.Copy()
	l.config.Database = database
	return l
}
