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

// login reads a PostgreSQL connection string. It refuses those that a driver
// would split inside the password, and so quote part of it in an error.
func (v value) login() Secret {
	if !v.set() {
		return ""
	}
	text := strings.TrimLeftFunc(v.expandedAs(connectionSyntax), unicode.IsSpace)
	trimmed := strings.TrimSpace(text)
	switch hasScheme := strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://"); {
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

// logins are the watcher's two ways in to one database.
type logins struct {
	database, listen     Secret
	databaseAt, listenAt value
}

func readLogins(b block) logins {
	l := logins{databaseAt: b.get("database"), listenAt: b.get("listen_url")}
	l.database, l.listen = l.databaseAt.login(), l.listenAt.login()
	return l
}

// within fills in a queue's logins from the file's. A queue that names its own
// database does not take the file's listen_url, which leads to another.
func (l logins) within(file logins) logins {
	if l.database == "" && file.database != "" {
		l.database, l.databaseAt = file.database, file.databaseAt
	}
	if l.listen == "" && l.database == file.database {
		l.listen, l.listenAt = file.listen, file.listenAt
	}
	if l.listen == "" {
		l.listen, l.listenAt = l.database, l.databaseAt
	}
	return l
}
