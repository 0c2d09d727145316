package pg_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func acquire(t *testing.T, pool *pg.Pool, history string) *pg.Conn {
	t.Helper()
	conn, err := pool.Acquire(t.Context(), history)
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestAConnectionIsReusedOnlyForItsOwnHistory(t *testing.T) {
	t.Parallel()
	pool := newPool(t, pgtest.New(t).URL("postgres"), 2)
	use := func(history string) *pg.Conn {
		conn := acquire(t, pool, history)
		pool.Release(conn)
		return conn
	}
	a, b := use("a"), use("b")
	if a == b || use("a") != a || use("b") != b {
		t.Error("each history should keep its own connection")
	}
	if c := use("c"); c == a || c == b || !a.IsClosed() || b.IsClosed() {
		t.Error("a third history should replace the connection that has been idle longest")
	}
}

func TestAFullPoolWaitsAndReleaseRollsBack(t *testing.T) {
	t.Parallel()
	pool := newPool(t, pgtest.New(t).URL("postgres"), 1)
	conn := acquire(t, pool, "")
	if _, err := conn.Run(t.Context(), pg.SQL("begin"), pg.SQL("create table left_behind ()")); err != nil {
		t.Fatal(err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := pool.Acquire(cancelled, ""); !errors.Is(err, context.Canceled) {
		t.Errorf("a second connection: %v", err)
	}
	pool.Release(conn)
	row, err := pool.Row(t.Context(), time.Minute, pg.SQL("select to_regclass('left_behind') is null"))
	if err != nil || !row.Bool(0) {
		t.Errorf("the transaction was not rolled back: %v", err)
	}
}

func TestRunReturnsTheRowsBeforeAnError(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.New(t).URL("postgres"))
	rows, err := conn.Run(t.Context(),
		pg.Fixed("select $1::int + 1", "41"),
		pg.SQL("select where false"),
		pg.Statement{SQL: "select $1::text is null", Args: []string{""}, Nulls: []bool{true}},
		pg.SQL("select 1 / $1::int", "0"),
		pg.SQL("select 'not reached'"))
	if !conn.Direct || !pg.Rejected(err) || len(rows) != 3 || rows[0].Int(0) != 42 || rows[1] != nil || !rows[2].Bool(0) {
		t.Errorf("rows %q, error %v", rows, err)
	}
}

func TestQuotedTextStaysText(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.New(t).URL("postgres"))
	for _, conforming := range []string{"on", "off"} {
		for _, text := range []string{`it's`, `a\`, `\'; select 1 --`, `"{a,b}"`, "NULL", "$$\né"} {
			row, err := conn.Row(t.Context(), pg.SQL("set standard_conforming_strings = "+conforming), pg.SQL(
				"select "+pg.Literal(text)+", ($1::text[])[1], (select json_object_keys(to_json(t)) from (select 1 as "+pg.Ident(text)+") t)",
				pg.Array([]string{text})))
			if err != nil || row.Text(0) != text || row.Text(1) != text || row.Text(2) != text {
				t.Errorf("%q came back as %q: %v", text, row, err)
			}
		}
	}
}
