package config_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

// PostgreSQL is the judge: whatever it takes for one expression is accepted,
// and whatever is accepted stays one expression.
func TestFragmentsAgreeWithPostgres(t *testing.T) {
	t.Parallel()
	conn := pgtest.New(t).Connect(t, "postgres").PgConn()
	// shape is the number of columns in each result, or nil for an error.
	shape := func(sql string) (columns []int) {
		results, err := conn.Exec(t.Context(), sql).ReadAll()
		for i := 0; err == nil && i < len(results); i++ {
			columns = append(columns, len(results[i].FieldDescriptions))
		}
		return columns
	}
	quotes := [][2]string{{"'", "'"}, {"E'", "'"}, {"$$", "$$"}, {"$a$", "$a$"}, {"1/*", "*/"}, {"1--", "\n"}, {`(select 1 as "x`, `")`}}
	pieces := []string{"'", "''", `\`, `\'`, "'\n'", "' -- c\n'", `"`, "$$", "$a$", "$1", "/*", "*/", "--", "\n", "\r", "), (", "); select (", "(", ")", "1"}

	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			quote := rapid.SampledFrom(quotes).Draw(t, "quote")
			sql := quote[0] + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 6).Draw(t, "pieces"), "") + quote[1]
			_, err := config.FromFlags(config.Flags{Table: "jobs", Pending: sql, WorkerRole: "w"})
			spliced := shape("select (" + sql + "\n)")
			single := len(spliced) == 1 && spliced[0] == 1
			if err == nil && spliced != nil && !single {
				t.Fatalf("accepted %q, which leaves its parentheses", sql)
			}
			if err != nil && single && shape("select "+sql) != nil {
				t.Fatalf("refused %q: %v", sql, err)
			}
		}
	})
}
