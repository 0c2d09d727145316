package pg

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATE codes that blindspot tells apart.
const (
	FeatureNotSupported   = "0A000"
	DependentObjects      = "2BP01"
	InvalidCatalogName    = "3D000"
	InvalidSchemaName     = "3F000"
	DeadlockDetected      = "40P01"
	InsufficientPrivilege = "42501"
	UndefinedColumn       = "42703"
	WrongObjectType       = "42809"
	UndefinedFunction     = "42883"
	UndefinedTable        = "42P01"
	LockNotAvailable      = "55P03"
	QueryCanceled         = "57014"
	invalidDefinition     = "42P17"
	invalidPassword       = "28P01"
	idleInTransaction     = "25P03"
)

// Code returns an error's SQLSTATE, or "" if it did not come from the server.
func Code(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// CannotConnect reports whether err came from opening a connection.
func CannotConnect(err error) bool {
	_, ok := errors.AsType[*pgconn.ConnectError](err)
	return ok || PasswordRefused(err)
}

// LoginRefused reports whether the server was reached and turned the login down.
func LoginRefused(err error) bool {
	code := Code(err)
	return PasswordRefused(err) || CannotConnect(err) && (strings.HasPrefix(code, "28") || code == InsufficientPrivilege)
}

// PasswordRefused reports whether a login failed on its password, either just
// now or so recently that it was not tried again.
func PasswordRefused(err error) bool {
	_, ok := errors.AsType[passwordError](err)
	return ok
}

// IsStandby reports whether a login failed because the only server that answered is a standby.
func IsStandby(err error) bool {
	return errors.Is(err, pgconn.ErrStandbyConnection) && Code(err) == ""
}

// Locked reports whether a statement gave up waiting for another session's lock.
func Locked(err error) bool {
	return Code(err) == LockNotAvailable || Code(err) == DeadlockDetected
}

// TooSlow reports whether the server ended a statement or transaction at its time limit.
func TooSlow(err error) bool {
	return Code(err) == QueryCanceled || Code(err) == idleInTransaction
}

// Rejected reports whether the server refused the statement itself. It is false
// for a failed connection, a lack of resources, a lock and a time limit.
func Rejected(err error) bool {
	code := Code(err)
	return code != "" && !CannotConnect(err) && !Transient(code)
}

// Transient reports whether a SQLSTATE is about the connection, the server's
// resources, a lock or a time limit, and so says nothing about the statement.
func Transient(code string) bool {
	return code == LockNotAvailable || code == idleInTransaction ||
		slices.Contains([]string{"08", "40", "53", "57", "58", "72", "XX"}, errorClass(code))
}

// InOwnText reports whether an error points into the text of the statement that
// was sent, rather than into a policy or function that it reached.
func InOwnText(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (server.Position > 0 && server.Where == "" || origin(err) == "statement")
}

// RaisedByFunction reports whether an error is a RAISE, whose code and text are its author's.
func RaisedByFunction(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (server.Routine == "exec_stmt_raise" && !Relayed(err) || origin(err) == "raise")
}

// Recursive reports whether a statement failed because a table's policies lead back to that table.
func Recursive(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && server.Code == invalidDefinition && (server.Routine == "fireRIRrules" || origin(err) == "rules")
}

// RefusedFiltering reports whether a query failed because row_security is off and a policy applies.
func RefusedFiltering(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (server.Routine == "check_enable_rls" || origin(err) == "row_security")
}

// Withheld is the message of a relayed error whose own message may have shown a value.
const Withheld = "a probe failed"

// Relayed reports whether an installed probe function caught an error and raised it again.
func Relayed(err error) bool { return origin(err) != "" }

// origin returns where a relayed error arose, since it no longer has its routine or position.
func origin(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.SchemaName == "blindspot" {
		return server.Hint
	}
	return ""
}
