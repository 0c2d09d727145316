//go:build migrations

// Package migrations tests blindspot beside real migration tools, which
// .ci/steps/migrations installs.
package migrations

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// installed returns the path of something in tools/.
func installed(name string) string {
	path, err := filepath.Abs(filepath.Join("tools", name))
	if err != nil {
		panic(err)
	}
	return path
}

// tool is a real migration tool that keeps its files in db/.
type tool struct {
	name string
	// add writes the nth migration.
	add func(u *usertest.User, n int, sql string)
	up  []string
	// third is how the third migration is named.
	third event.Migration
}

var tools = []tool{
	{
		"knex", func(u *usertest.User, n int, sql string) {
			u.Write("knexfile.js", "module.exports = {client: 'pg', connection: {connectionString: process.env.DATABASE_URL}, migrations: {directory: 'db'}}")
			u.Write(fmt.Sprintf("db/%d_<!channel>.js", n), fmt.Sprintf("exports.up = (knex) => knex.raw(%q);\nexports.down = () => {};", sql))
			_ = os.Symlink(installed("node_modules"), filepath.Join(u.Home, "node_modules")) // it is there from the second time on
		},
		[]string{installed("node_modules/.bin/knex"), "migrate:latest"}, event.Migration{Name: "3_<!channel>.js", Exact: true},
	},
	{
		"node-pg-migrate", func(u *usertest.User, n int, sql string) { u.Write(fmt.Sprintf("db/176732304500%d_step.sql", n), sql) },
		[]string{installed("node_modules/.bin/node-pg-migrate"), "up", "-m", "db"}, event.Migration{Name: "1767323045003_step", Exact: true},
	},
	{
		"drizzle", func(u *usertest.User, n int, sql string) {
			u.Write(fmt.Sprintf("db/%d_step.sql", n), sql)
			var entries []string
			for i := 1; i <= n; i++ {
				entries = append(entries, fmt.Sprintf(`{"idx": %d, "when": 176732304500%[1]d, "tag": "%[1]d_step"}`, i))
			}
			u.Write("db/meta/_journal.json", `{"entries": [`+strings.Join(entries, ",")+`]}`)
		},
		[]string{"node", installed("drizzle.mjs"), "db"}, event.Migration{Name: "1767323045003", Exact: true},
	},
	{
		"goose", func(u *usertest.User, n int, sql string) {
			u.Write(fmt.Sprintf("db/%d_step.sql", n), "-- +goose Up\n"+sql)
		},
		[]string{os.Getenv("BLINDSPOT_MIGRATE"), "goose", "db"}, event.Migration{Name: "3", Exact: true},
	},
	{
		"golang-migrate", func(u *usertest.User, n int, sql string) { u.Write(fmt.Sprintf("db/%d_step.up.sql", n), sql) },
		[]string{os.Getenv("BLINDSPOT_MIGRATE"), "golang-migrate", "db"}, event.Migration{Name: "4", Target: true},
	},
}

// run runs a program in the user's home, with the test's own environment and env.
func run(t *testing.T, u *usertest.User, env []string, args ...string) (output string, err error) {
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = u.Home, append(os.Environ(), env...)
	printed, err := cmd.CombinedOutput()
	return string(printed), err
}

func mustRun(t *testing.T, u *usertest.User, env []string, args ...string) string {
	t.Helper()
	output, err := run(t, u, env, args...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(output)
}

func wantText(t *testing.T, what, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%s lacks %q:\n%s", what, want, text)
		}
	}
}
