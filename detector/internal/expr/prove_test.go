package expr_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func implies(premise, goal string) bool {
	scope := &expr.Scope{Table: "t", Types: map[string]string{"s": expr.TextType, "n": expr.IntegerType, "x": "numeric", "b": "bool"}}
	prover := expr.Prover{
		Kept:  func(_, _ *expr.Cond) bool { return true },
		Value: func(expr.Seq, *expr.Scope) (string, bool) { return "", false },
	}
	return prover.Implies(scope.Condition(expr.Parse(premise, premise)), scope.Condition(expr.Parse(goal, goal)))
}

func TestImplies(t *testing.T) {
	for _, c := range []struct {
		premise, goal string
		want          bool
	}{
		{"s = 'a'", "((s)::text = ANY ((ARRAY['a'::character varying, 'b'::character varying])::text[]))", true},
		{"s in ('a', 'b')", "((s)::text = ANY (ARRAY[('b'::character varying)::text, ('a'::character varying)::text]))", true},
		{"s in ('a', 'b')", "(s <> ALL (ARRAY['c'::text, 'd'::text]))", true},
		{"t.n > 5 and b", "(3 <= n) AND (b IS TRUE)", true},
		{"(b or n = 1) and (s = 'a' or n = 1)", "b and s = 'a' or n = 1", true},
		{"f(s) = ( SELECT g.h() AS h)", "F(s) = g.h()", true},
		{"x = '1'", "x <> '1.0'", false},
		{"n = 2", "n = (2.5)::integer", false},
		{"true", "n = 1 or n <> 1", false},
		{"n between 1 and 2 and b", "2", false},
	} {
		if got := implies(c.premise, c.goal); got != c.want {
			t.Errorf("%s implies %s: got %v", c.premise, c.goal, got)
		}
	}
}

func TestWhatIsProvedHoldsInPostgreSQL(t *testing.T) {
	db := pgtest.New(t)
	db.Exec(t, `create table t as select * from unnest('{a,b,B,NULL}'::text[]) s, unnest('{-1,0,1,2,3,10,11,NULL}'::int[]) n,
		unnest('{1,1.5,2,NULL}'::numeric[]) x, unnest('{t,f,NULL}'::bool[]) b`)
	conn := db.Connect(t, "postgres")
	random := rand.New(rand.NewPCG(1, 2))
	one := func(of ...string) string { return of[random.IntN(len(of))] }
	var condition func(depth int) string
	condition = func(depth int) string {
		if depth > 0 && random.IntN(3) > 0 {
			return fmt.Sprintf(one("%s or %s", "%s and %s", "(%s or %s)", "(%s and %s)", "not (%s) and %s", "not %s or %s", "case when %s then true else %s end"),
				condition(depth-1), condition(depth-1))
		}
		operator := " " + one("=", "=", "<>", "!=", "<", "<=", ">", ">=", "is distinct from", "is not distinct from") + " "
		return one("n"+operator+one("0", "2", "10", "'-1'::int", "(1.5)::integer", "x"), "2"+operator+"n", "s"+operator+one("'a'", "'b'::text", "'B'", "null"),
			"x"+operator+one("1", "'1.0'", "1.5"), one("n", "s")+one(" is null", " is not null"), "s "+one("in", "not in")+one(" ('a', 'b')", " ('a', null)"),
			"n between 0 and 2", one("b", "not b", "b is true", "b is not true", "b = false", "n = 2 is not true"))
	}
	proved := 0
	for range 20_000 {
		premise, goal := condition(2), condition(random.IntN(3))
		if !implies(premise, goal) {
			continue
		}
		proved++
		var lost int
		if err := conn.QueryRow(t.Context(), "select count(*) from t where ("+premise+") and ("+goal+") is not true").Scan(&lost); err != nil || lost > 0 {
			t.Fatalf("%s does not imply %s: %d rows, %v", premise, goal, lost, err)
		}
	}
	if proved < 200 {
		t.Errorf("only %d were proved", proved)
	}
}
