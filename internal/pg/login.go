// Package pg is how blindspot talks to PostgreSQL: statements sent in batches
// that are safe behind a transaction pooler, and a pool that keeps sessions with
// different histories apart.
package pg

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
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
	// Params are the settings asked for at login, without those that blindspot adds.
	Params map[string]string
	config *pgconn.Config
}

// ParseLogin reads a URL or a key=value string. Its errors never quote it.
func ParseLogin(url config.Secret) (Login, error) { return parseLogin(url, nil) }

// ParseWorkerLogin is ParseLogin for a session that stands for the worker's. It takes
// no setting from the PG* variables, which are this host's and not the worker's.
func ParseWorkerLogin(url config.Secret) (Login, error) {
	return parseLogin(url, map[string]string{"timezone": "PGTZ", "options": "PGOPTIONS", "application_name": "PGAPPNAME"})
}

var quotedValue = regexp.MustCompile(`=\s*'(?:[^'\\]|\\.)*'`)

// gives reports whether a connection string has a parameter.
func gives(url config.Secret, name string) bool {
	return regexp.MustCompile(`(^|[\s?&])` + name + `\s*=`).MatchString(quotedValue.ReplaceAllString(url.Reveal(), "="))
}

func parseLogin(url config.Secret, ignoredVariables map[string]string) (Login, error) {
	cfg, err := pgconn.ParseConfig(url.Reveal())
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return Login{}, fmt.Errorf("cannot read a file that the connection string names: %w", file)
	}
	// An "@" here is the tail of a password that held an unescaped "/" or "@".
	if err != nil || strings.Contains(cfg.Database, "@") || strings.Contains(cfg.Host, "@") {
		return Login{}, errors.New("not a valid connection string; write postgres://USER:PASSWORD@HOST:5432/DATABASE, " +
			"percent-encode special characters in the password, and check the options after \"?\"")
	}

	if err := takeLibpqOptions(cfg); err != nil {
		return Login{}, err
	}
	for name, variable := range ignoredVariables {
		if cfg.RuntimeParams[name] == os.Getenv(variable) && !gives(url, name) {
			delete(cfg.RuntimeParams, name)
		}
	}
	login := Login{User: cfg.User, Database: cmp.Or(cfg.Database, cfg.User), Params: maps.Clone(cfg.RuntimeParams), config: cfg}
	cfg.RuntimeParams["client_encoding"] = "UTF8"
	if cfg.RuntimeParams["application_name"] == "" {
		cfg.RuntimeParams["application_name"] = "blindspot"
	}
	if cfg.ConnectTimeout == 0 {
		cfg.ConnectTimeout = defaultConnectTimeout
	}
	cfg.ValidateConnect = requirePrimary(cfg.ValidateConnect)
	return login, nil
}

// requirePrimary adds to the check that target_session_attrs asks for, which may
// be nil. A standby shows the past, and can neither listen nor test a claim.
func requirePrimary(requested pgconn.ValidateConnectFunc) pgconn.ValidateConnectFunc {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		err := pgconn.ValidateConnectTargetSessionAttrsPrimary(ctx, conn)
		if err != nil || requested == nil {
			return err
		}
		return requested(ctx, conn)
	}
}

// takeLibpqOptions deals with the options that libpq reads itself and pgx would
// send to the server. Most can be dropped: Go turns TCP keepalives on by itself.
func takeLibpqOptions(cfg *pgconn.Config) error {
	for name, value := range cfg.RuntimeParams {
		switch name {
		case "sslcrl", "sslcrldir", "requirepeer":
			return fmt.Errorf("blindspot cannot enforce the option %s; leave it out of the connection string", name)
		case "gssencmode":
			if value == "require" {
				return errors.New("blindspot cannot enforce gssencmode=require; use sslmode=verify-full instead")
			}
		case "hostaddr":
			cfg.LookupFunc = func(context.Context, string) ([]string, error) { return strings.Split(value, ","), nil }
		case "ssl_min_protocol_version":
			// The fallbacks are the other hosts and TLS modes to try.
			for _, attempt := range append([]*pgconn.FallbackConfig{{TLSConfig: cfg.TLSConfig}}, cfg.Fallbacks...) {
				if attempt.TLSConfig != nil && value == "TLSv1.3" {
					attempt.TLSConfig.MinVersion = tls.VersionTLS13
				}
			}
		case "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout", "fallback_application_name",
			"sslcompression", "sslcertmode", "ssl_max_protocol_version", "gssdelegation", "gsslib", "load_balance_hosts":
		default:
			continue
		}
		delete(cfg.RuntimeParams, name)
	}
	return nil
}

// In returns the same login to another database.
func (l Login) In(database string) Login {
	l.Database, l.config = database, l.config.Copy()
	l.config.Database = database
	return l
}
