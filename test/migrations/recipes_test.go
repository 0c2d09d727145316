//go:build migrations

package migrations

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

const (
	widening  = "exports.up = (pgm) => {\n  pgm.addColumn('jobs', {note: 'text'});\n  pgm.createPolicy('jobs', 'more', {using: 'tenant is null'});\n};"
	narrowing = "exports.up = (pgm) => {\n  pgm.addColumn('jobs', {note: 'text'});\n  pgm.alterPolicy('jobs', 'everything', {using: 'tenant is null'});\n};\n" +
		"exports.down = (pgm) => pgm.alterPolicy('jobs', 'everything', {using: 'true'});"
	proposed = "migrations/1767323045002_change.js"
)

// recipes returns the GitHub workflow and the GitLab job of the manual.
func recipes(t *testing.T) (github, gitlab string) {
	page, err := os.ReadFile("../../docs/ci.md")
	usertest.Must(t, err)
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(blocks) != 2 {
		t.Fatalf("the page has %d blocks of YAML", len(blocks))
	}
	return blocks[0][1], blocks[1][1]
}

var release = sync.OnceValues(func() ([]byte, error) { return os.ReadFile(os.Getenv("BLINDSPOT_BINARY")) })

// pullRequest returns a checkout whose last commit adds a migration, and its job's environment.
func pullRequest(t *testing.T, migration string) (u *usertest.User, env []string) {
	u = usertest.New(t)
	git := func(args ...string) string {
		return mustRun(t, u, nil, append([]string{"git", "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	}
	u.Write("package.json", fmt.Sprintf(`{"dependencies": {"node-pg-migrate": %q}}`, "file:"+installed("node_modules/node-pg-migrate")))
	env = []string{"npm_config_offline=true", "npm_config_audit=false", "npm_config_ignore_scripts=true"}
	mustRun(t, u, env, "npm", "install", "--package-lock-only")
	git("init", "--quiet")
	for _, file := range [][2]string{{"migrations/1767323045001_jobs.sql", schema}, {proposed, migration}} {
		u.Write(file[0], file[1])
		git("add", ".")
		git("commit", "--quiet", "--message", file[0])
	}

	binary, err := release()
	usertest.Must(t, err)
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(binary) }))
	t.Cleanup(bucket.Close)
	return u, append(env, "BLINDSPOT_URL="+bucket.URL, fmt.Sprintf("BLINDSPOT_SHA256=%x", sha256.Sum256(binary)), "no_proxy=127.0.0.1",
		"DATABASE_URL="+pgtest.NewCluster(t, pgserver.Options{}).URL("postgres"),
		"GITHUB_STEP_SUMMARY=worker-access.md", "CI_MERGE_REQUEST_DIFF_BASE_SHA="+git("rev-parse", "HEAD^"))
}

func TestTheWorkflowIsValid(t *testing.T) {
	workflow, _ := recipes(t)
	u := usertest.New(t)
	mustRun(t, u, nil, "actionlint", u.Write("workflow.yaml", workflow))
}

func TestTheRecipes(t *testing.T) {
	var workflow struct {
		Jobs map[string]struct{ Steps []struct{ Run string } }
	}
	var pipeline map[string]struct{ Script []string }
	github, gitlab := recipes(t)
	usertest.Must(t, yaml.Unmarshal([]byte(github), &workflow))
	usertest.Must(t, yaml.Unmarshal([]byte(gitlab), &pipeline))
	var steps []string
	for _, step := range workflow.Jobs["audit"].Steps {
		steps = append(steps, step.Run)
	}

	for name, c := range map[string]struct {
		commands        []string
		migration, want string
	}{
		"GitHub passes": {steps, widening, "no findings"},
		"GitHub fails":  {steps, narrowing, "\n::error file=" + proposed + ",line=3,"},
		"GitLab fails":  {pipeline["worker-access"].Script, narrowing, proposed + ":3"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u, env := pullRequest(t, c.migration)
			output, err := run(t, u, env, "bash", "-e", "-c", strings.Join(c.commands, "\n"))
			if fails := c.migration == narrowing; fails && fmt.Sprint(err) != "exit status 1" || !fails && err != nil {
				t.Fatalf("the job ended with %v:\n%s", err, output)
			}
			wantText(t, "the log", output, c.want)
			summary, err := os.ReadFile(filepath.Join(u.Home, "worker-access.md"))
			usertest.Must(t, err)
			wantText(t, "the summary", string(summary), "## blindspot audit: ")
		})
	}
}

func TestSARIFFitsItsSchema(t *testing.T) {
	t.Parallel()
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	sarif, err := compiler.Compile(installed("node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json"))
	usertest.Must(t, err)

	u, db := usertest.New(t), pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, schema)
	audit := func(status int, args ...string) string {
		return u.Do(status, append([]string{"audit", "--database", db.URL("postgres"), "--worker-role", "worker"}, args...)...).Stdout()
	}
	valid := func(status int, args ...string) string {
		output := audit(status, append(args, "--format", "sarif")...)
		log, err := jsonschema.UnmarshalJSON(strings.NewReader(output))
		usertest.Must(t, err)
		if err := sarif.Validate(log); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
		return output
	}
	before := u.Write("before.json", audit(0, "--json"))
	wantText(t, "SARIF", valid(0, "--against", before), `"results": []`)

	const migration = `create policy "[a](b) {0}" on jobs as restrictive using (false)`
	db.Exec(t, migration)
	absolute := filepath.Dir(u.Write("db/2: é #1.sql", migration))
	wantText(t, "SARIF", valid(1, "--against", before, "--migrations", "db"), `"startLine": 1`, `\\[a\\](b) {{0}}`)
	wantText(t, "SARIF", valid(1, "--against", before, "--migrations", absolute), `"file:///`)
	wantText(t, "SARIF", valid(1, "--against", before), `"level": "error"`)
}
