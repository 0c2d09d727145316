package main

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
)

// asProgram makes the test binary be blindspot, so that it need not be built again.
const asProgram = "BLINDSPOT_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	pgtest.Main(m)
}

// start runs blindspot as a process of its own.
func start(t *testing.T, args ...string) *program.Process {
	t.Helper()
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	process, err := program.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Log(process.Stderr())
		}
	})
	return process
}

type ran struct {
	stdout, stderr string
	status         int
}

// blindspot runs a command inside the test's own process.
func blindspot(t *testing.T, args ...string) ran {
	t.Helper()
	var stdout, stderr bytes.Buffer
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	status := execute(t.Context(), root)
	return ran{stdout.String(), stderr.String(), status}
}

// expect fails unless the command had this status and printed all these texts.
func (r ran) expect(t *testing.T, status int, texts ...string) ran {
	t.Helper()
	if r.status != status {
		t.Fatalf("exit status %d, want %d\n%s%s", r.status, status, r.stdout, r.stderr)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			t.Errorf("the output lacks %q:\n%s%s", text, r.stdout, r.stderr)
		}
	}
	return r
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	for _, command := range newRootCommand().Commands() {
		blindspot(t, command.Name(), "--help").expect(t, 0, "Examples:", "blindspot "+command.Name(), "--config")
	}
}

func TestBadUsageExitsWith2(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"Did you mean":             {"chek"},
		"blindspot check --help":   {"check", "--jsn"},
		"no-such.yaml":             {"check", "--config", "no-such.yaml"},
		"not a duration":           {"silence", "jobs", "--for", "1y"},
		"from 1s to 30d":           {"silence", "jobs", "--for", "5w"},
		"not both":                 {"check", "--config", "x.yaml", "--table", "jobs"},
		"--log-format takes text":  {"run", "--log-format", "xml"},
		"--worker-url or --worker": {"check", "--table", "jobs", "--pending", "true"},
	} {
		process := start(t, args...)
		ran{status: process.Wait(), stderr: process.Stderr()}.expect(t, exitCannotTell, want)
	}
	blindspot(t, "--version").expect(t, 0, "blindspot version ")
}
