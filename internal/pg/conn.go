package pg

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Statement is one SQL statement with its parameters in text form.
type Statement struct {
	SQL   string
	Args  []string
	Types []uint32 // the parameters' type OIDs; may be left to the server
	// Nulls marks the parameters that are NULL; it may be shorter than Args.
	Nulls []bool
	// Fixed marks one of the few statements whose text never varies. Those are
	// planned once per connection, where no pooler is in the way.
	Fixed bool
}

// SQL returns a statement whose parameter types the server infers.
func SQL(text string, args ...string) Statement { return Statement{SQL: text, Args: args} }

// Fixed returns a statement that is worth preparing.
func Fixed(text string, args ...string) Statement {
	return Statement{SQL: text, Args: args, Fixed: true}
}

// Row is the first row of a statement's result, in text form. NULL is nil, and
// so is the whole of a result without rows.
type Row [][]byte

// Text returns a column, with NULL as the empty string.
func (r Row) Text(column int) string { return string(r[column]) }

// Bool returns a boolean column, with NULL as false.
func (r Row) Bool(column int) bool { return r.Text(column) == "t" }

// Int returns an integer column, with NULL as 0.
func (r Row) Int(column int) int64 {
	n, _ := strconv.ParseInt(r.Text(column), 10, 64)
	return n
}

// JSON decodes the first column. NULL leaves into as it is.
func (r Row) JSON(into any) error {
	if r[0] == nil {
		return nil
	}
	return json.Unmarshal(r[0], into)
}

// Conn is a connection. It is not safe for concurrent use.
type Conn struct {
	*pgconn.PgConn
	// Direct is true when the server itself is at the other end, not a pooler.
	Direct bool

	prepared map[string]*pgconn.StatementDescription
	history  string
	opened   time.Time
}

// Handlers receive the messages that the server sends on its own. Either may be nil.
type Handlers struct {
	Notification func(payload string)
	Warning      func(text string)
}

// Connect opens a connection. After a refused password it returns the same error,
// without contacting the server, until that login's backoff has passed.
func (l Login) Connect(ctx context.Context, on Handlers) (*Conn, error) {
	cfg := l.config.Copy()
	if on.Notification != nil {
		cfg.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) { on.Notification(n.Payload) }
	}
	cfg.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		if on.Warning != nil && n.SeverityUnlocalized == "WARNING" {
			on.Warning(n.Message)
		}
	}
	conn := &Conn{prepared: map[string]*pgconn.StatementDescription{}, opened: time.Now()}
	cfg.AfterConnect = func(ctx context.Context, raw *pgconn.PgConn) error {
		ctx, cancel := context.WithTimeout(ctx, cfg.ConnectTimeout)
		defer cancel()
		conn.PgConn = raw
		// A pooler makes up the process ID that it announces at login.
		backend, err := conn.Row(ctx, SQL("SELECT pg_catalog.pg_backend_pid()"))
		conn.Direct = err == nil && backend.Int(0) == int64(raw.PID())
		return err
	}
	if err := passwords.connect(ctx, cfg); err != nil {
		return nil, err
	}
	return conn, nil
}

// Run sends the statements in one round trip and returns the first row of each.
// After an error it returns the rows of the statements that came before it.
// Outside a transaction the statements share an implicit one.
func (c *Conn) Run(ctx context.Context, statements ...Statement) ([]Row, error) {
	var batch pgconn.Batch
	for _, s := range statements {
		args := make([][]byte, len(s.Args))
		for i, arg := range s.Args {
			if i >= len(s.Nulls) || !s.Nulls[i] {
				args[i] = []byte(arg)
			}
		}
		if !s.Fixed || !c.Direct {
			batch.ExecParams(s.SQL, args, s.Types, nil, nil)
			continue
		}
		if c.prepared[s.SQL] == nil {
			description, err := c.Prepare(ctx, "blindspot_"+strconv.Itoa(len(c.prepared)), s.SQL, s.Types)
			if err != nil {
				return nil, err
			}
			c.prepared[s.SQL] = description
		}
		batch.ExecStatement(c.prepared[s.SQL], args, nil, nil)
	}

	results, err := c.ExecBatch(ctx, &batch).ReadAll()
	rows := make([]Row, 0, len(results))
	for _, result := range results {
		if result.Err != nil {
			break
		}
		var first Row
		if len(result.Rows) > 0 {
			first = result.Rows[0]
		}
		rows = append(rows, first)
	}
	return rows, err
}

// Row runs the statements as Run does and returns the first row of the last.
func (c *Conn) Row(ctx context.Context, statements ...Statement) (Row, error) {
	rows, err := c.Run(ctx, statements...)
	if err != nil {
		return nil, err
	}
	return rows[len(rows)-1], nil
}

// JSON runs the statements as Run does, and decodes what the last returns as [Row.JSON] does.
func (c *Conn) JSON(ctx context.Context, into any, statements ...Statement) error {
	row, err := c.Row(ctx, statements...)
	if err != nil {
		return err
	}
	return row.JSON(into)
}

// Hangup closes the connection, and waits at most a second for the server.
func (c *Conn) Hangup() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.Close(ctx) // the socket is closed whatever the error
}
