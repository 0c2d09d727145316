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

// schemaRoutines are the functions in PostgreSQL's source whose messages hold only
// fixed text and names from the catalog. Unlike a message, a routine's name does
// not depend on the server's language.
var schemaRoutines = []string{
	// Privileges and row-level security.
	"aclcheck_error", "aclcheck_error_col", "check_enable_rls", "fireRIRrules",
	// Row locks that a relation or a query does not support.
	"CheckValidRowMarkRel", "CheckSelectLocking", "make_outerjoininfo",
	// Read-only transactions.
	"PreventCommandIfReadOnly", "PreventCommandDuringRecovery",
	// Time limits, cancellation, shutdown and deadlocks.
	"ProcessInterrupts", "DeadLockReport",
}

func namesOnlySchema(err error, server *pgconn.PgError) bool {
	class := errorClass(server.Code)
	switch {
	case CannotConnect(err):
		// No row is read at login, but a bad default for a setting is quoted.
		return class != "22"
	case InOwnText(err), slices.Contains(schemaRoutines, server.Routine):
		return true
	default:
		// These are about the connection, the transaction or the server's resources,
		// unless they come from inside a function, which can raise any code.
		return server.Where == "" && (server.Code == "08P01" || slices.Contains([]string{"25", "40", "53", "57"}, class))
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
	case UndefinedSetting(err) != "":
		return "unrecognized configuration parameter"
	case errorKinds[code] != "":
		return errorKinds[code]
	default:
		return errorKinds[errorClass(code)]
	}
}

var quotedName = regexp.MustCompile(`(?s)["«»]\s*(.+?)\s*["«»][^"«»]*$`)

// UndefinedSetting returns the name of the setting that a query read although it
// was never set, or "" for any other error. The name may have been computed from
// a row, so publish it only if it is written in a policy or function.
func UndefinedSetting(err error) string {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || server.Code != "42704" || server.File != "guc.c" {
		return ""
	}
	match := quotedName.FindStringSubmatch(server.Message)
	if match == nil {
		return ""
	}
	return match[1]
}
