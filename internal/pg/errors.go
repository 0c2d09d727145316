package pg

import (
	"errors"
	"fmt"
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
	protocolViolation     = "08P01"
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
	return ok
}

// LoginRefused reports whether the server was reached and turned the login down.
func LoginRefused(err error) bool {
	if !CannotConnect(err) {
		return false
	}
	code := Code(err)
	// PgBouncer has one code for all its errors.
	byPooler := code == protocolViolation && strings.Contains(err.Error(), "authentication failed")
	return strings.HasPrefix(code, "28") || code == InsufficientPrivilege || byPooler
}

// IsStandby reports whether a login failed because the only server that answered is a standby.
func IsStandby(err error) bool {
	return errors.Is(err, pgconn.ErrStandbyConnection) && Code(err) == ""
}

// Locked reports whether a statement gave way to somebody else's lock.
func Locked(err error) bool {
	return Code(err) == LockNotAvailable || Code(err) == DeadlockDetected
}

// TooSlow reports whether the server ended a statement or transaction at its time limit.
func TooSlow(err error) bool {
	return Code(err) == QueryCanceled || Code(err) == idleInTransaction
}

// Rejected reports whether the server refused a statement on its merits, as
// opposed to the link, the server's resources or a time limit failing.
func Rejected(err error) bool {
	code := Code(err)
	if code == "" || CannotConnect(err) || Locked(err) || TooSlow(err) {
		return false
	}
	return !slices.Contains([]string{"08", "40", "53", "57", "58", "72", "XX"}, code[:min(2, len(code))])
}

// InOwnText reports whether an error points into the text of the statement that
// was sent, rather than into a policy or function that it reached.
func InOwnText(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && server.Position > 0 && server.Where == ""
}

// RaisedByFunction reports whether an error is a RAISE, whose code and text are its author's.
func RaisedByFunction(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && server.Routine == "exec_stmt_raise"
}

// RefusedFiltering reports whether a query failed because row_security is off and a policy applies.
func RefusedFiltering(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && server.Routine == "check_enable_rls"
}

// conditions describes the errors whose own messages may quote a row or a setting.
var conditions = map[string]string{
	"21000": "a subquery returned more than one row",
	"22003": "a number is out of range",
	"22004": "a null value is not allowed",
	"22007": "a date or time is malformed",
	"22012": "division by zero",
	"22023": "a parameter's value is invalid",
	"22P02": "a value cannot be cast to the type asked for",
	"P0002": "a function found no data",
}

// Describe words an error so that it can be published. The server's own message
// is kept only where it can name nothing but schema.
func Describe(err error) string {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if connect, ok := errors.AsType[*pgconn.ConnectError](err); ok {
			err = connect.Unwrap()
		}
		// There is a line for each address and TLS mode tried.
		lines := strings.Split(err.Error(), "\n")
		return strings.TrimPrefix(lines[len(lines)-1], "AfterConnect error: ")
	}
	schemaOnly := strings.HasPrefix(server.Code, "42") && server.Where == "" || server.Code == InsufficientPrivilege ||
		server.Code == InvalidSchemaName || server.Code == FeatureNotSupported || strings.HasPrefix(server.Code, "25")
	if !RaisedByFunction(err) && (schemaOnly || InOwnText(err) || !Rejected(err)) {
		return server.Message
	}
	condition := conditions[server.Code]
	if RaisedByFunction(err) {
		condition = "a function raised an exception"
	}
	if condition != "" {
		return fmt.Sprintf("%s (SQLSTATE %s)", condition, server.Code)
	}
	return "SQLSTATE " + server.Code
}
