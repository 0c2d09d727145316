package config

import (
	"regexp"
	"strings"
	"unicode"
)

// fromEnvironment is the login that leaves everything to the PG* variables.
const fromEnvironment = "postgres://"

// pairValuePattern is a value in libpq's key=value form: quoted, or up to a space.
const pairValuePattern = `(?:'(?:[^'\\]|\\.)*'|(?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*)`

const afterLoginPattern = `[^@?]*(?:\?(?:[^@&=]+=[^&]*&?)*)?`

var (
	// The first @ ends the login, and only a parameter's value may hold another.
	postgresURL = regexp.MustCompile(`^postgres(?:ql)?://(?:[^@/]*@` + afterLoginPattern + `|[^@/]*(?:/` + afterLoginPattern + `)?)$`)
	keyValues   = regexp.MustCompile(`(?s)^(?:\w+\s*=\s*` + pairValuePattern + `\s+)*\w+\s*=\s*` + pairValuePattern + `?\s*$`)
	badPercent  = regexp.MustCompile(`%(?:[^[:xdigit:]]|[[:xdigit:]]?$|[[:xdigit:]][^[:xdigit:]])`)
)

// login reads a PostgreSQL connection string. It refuses one that the driver would
// split inside the password, because the driver's error would quote part of it.
func (v value) login() Secret {
	if !v.set() {
		return ""
	}
	text := strings.TrimLeftFunc(v.expandedAs(connectionSyntax), unicode.IsSpace)
	trimmed := strings.TrimSpace(text)
	hasScheme := strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
	switch {
	case text == "":
		return fromEnvironment
	case !hasScheme && keyValues.MatchString(text):
		return Secret(text) // a space at the end may be an escaped one
	case !hasScheme:
		v.failf("is not a PostgreSQL login; write postgres://user:password@host:5432/database, or host=... user=... with any value that holds a space in single quotes")
	case !postgresURL.MatchString(trimmed) || badPercent.MatchString(trimmed):
		v.failf("has an @, /, ? or %% out of place; in a password write %%40, %%2F, %%3F or %%25, or keep the password in a variable of its own, as in postgres://user:${PASSWORD}@host/database")
	}
	return Secret(trimmed)
}

// logins are the watcher's `database` and `listen_url`, with where each was set.
type logins struct {
	database, listen     Secret
	databaseAt, listenAt value
}

func readLogins(b block) logins {
	l := logins{databaseAt: b.get("database"), listenAt: b.get("listen_url")}
	l.database, l.listen = l.databaseAt.login(), l.listenAt.login()
	return l
}

// inherit fills in a queue's logins from the top level. A queue that names another
// database does not inherit listen_url, which would lead to the wrong one.
func (l logins) inherit(top logins) logins {
	if l.database == "" && top.database != "" {
		l.database, l.databaseAt = top.database, top.databaseAt
	}
	if l.listen == "" && l.database == top.database {
		l.listen, l.listenAt = top.listen, top.listenAt
	}
	if l.listen == "" {
		l.listen, l.listenAt = l.database, l.databaseAt
	}
	return l
}
