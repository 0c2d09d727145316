package pg

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Describe returns a text for err that is safe to publish.
//
// Almost any error can quote a value: a policy that calls pg_has_role(tenant, 'member')
// fails with `role "<tenant>" does not exist`. So the server's message is kept
// only if it is known to name nothing but schema. Otherwise the text gives the
// kind of error and its SQLSTATE.
func Describe(err error) string {
	server, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return describeClientError(err)
	case namesOnlySchema(err, server):
		return server.Message
	}
	kind := errorKind(err, server.Code)
	if kind == "" {
		return "SQLSTATE " + server.Code
	}
	return fmt.Sprintf("%s (SQLSTATE %s)", kind, server.Code)
}

func describeClientError(err error) string {
	if connect, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		err = connect.Unwrap()
	}
	// There is a line for each address and TLS mode that was tried.
	lines := strings.Split(err.Error(), "\n")
	return strings.TrimPrefix(lines[len(lines)-1], "AfterConnect error: ")
}

// These are functions in PostgreSQL's source. Unlike a message, a routine's name
// does not depend on the server's language.
var (
	// fixedRoutines raise messages that name nothing: about row locks that a query does
	// not support, read-only transactions, time limits, cancellation and deadlocks.
	fixedRoutines = []string{
		"CheckSelectLocking", "make_outerjoininfo", "PreventCommandIfReadOnly", "PreventCommandDuringRecovery",
		"ProcessInterrupts", "DeadLockReport",
	}
	// relationRoutines raise messages that name a relation of the statement that is running.
	relationRoutines = []string{"aclcheck_error_col", "check_enable_rls", "fireRIRrules", "CheckValidRowMarkRel"}
)

// deniedObject leaves out schemas, since a cast to regclass can take a schema's name from a row.
var deniedObject = regexp.MustCompile(`^permission denied for (table|view|materialized view|foreign table|function) `)

func namesOnlySchema(err error, server *pgconn.PgError) bool {
	class := errorClass(server.Code)
	switch {
	case CannotConnect(err):
		// No row is read at login, but a bad default for a setting is quoted.
		return class != "22"
	case Relayed(err):
		return server.Message != Withheld
	case InOwnText(err), slices.Contains(fixedRoutines, server.Routine):
		return true
	case server.Where != "":
		// A function can raise any code, and can build a table's name from a row.
		return false
	case server.Routine == "aclcheck_error":
		return deniedObject.MatchString(server.Message)
	default:
		// The classes are about the transaction or the server's resources.
		return slices.Contains(relationRoutines, server.Routine) || server.Code == "08P01" || slices.Contains([]string{"25", "40", "53", "57"}, class)
	}
}

func errorClass(code string) string { return code[:min(2, len(code))] }

// errorKinds describes errors by their SQLSTATE, or failing that by its class.
var errorKinds = map[string]string{
	"08":    "a connection failed",
	"0A":    "a feature is not supported",
	"21000": "a subquery returned more than one row",
	"22":    "a value is invalid",
	"22003": "a number is out of range",
	"22004": "a null value is not allowed",
	"22007": "a date or time is malformed",
	"22012": "division by zero",
	"22023": "a parameter's value is invalid",
	"22P02": "a value cannot be cast to the type asked for",
	"3D000": "a database does not exist",
	"3F000": "a schema does not exist",
	"40":    "the transaction conflicted with another",
	"42501": "permission denied",
	"42601": "a syntax error",
	"42602": "a name is malformed",
	"42703": "a column does not exist",
	"42704": "a role, type or other object does not exist",
	"42809": "an object is of the wrong type",
	"42883": "a function or operator does not exist",
	"42P01": "a table does not exist",
	"42P17": "a policy recurses infinitely",
	"53":    "the server ran out of a resource",
	"54":    "a limit of the server was exceeded",
	"55P03": "a lock is not available",
	"58":    "the server had a system error",
	"P0002": "a function found no data",
	"XX":    "the server had an internal error",
}

func errorKind(err error, code string) string {
	switch {
	case RaisedByFunction(err):
		return "a function raised an exception"
	case RefusedFiltering(err):
		return "row-level security applies to a table that a function reads"
	case UndefinedSetting(err):
		return "unrecognized configuration parameter"
	case errorKinds[code] != "":
		return errorKinds[code]
	default:
		return errorKinds[errorClass(code)]
	}
}

// UndefinedSetting reports whether a query read a setting that was never set.
func UndefinedSetting(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && server.Code == "42704" && (server.File == "guc.c" || origin(err) == "setting")
}
