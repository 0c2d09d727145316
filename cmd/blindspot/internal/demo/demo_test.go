package demo

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// audience reads the scenario, and may walk out at a given line.
type audience struct {
	text    strings.Builder
	leaveAt string
	leave   func() error
}

func (a *audience) Write(line []byte) (int, error) {
	a.text.Write(line)
	if a.leave != nil && strings.Contains(a.text.String(), a.leaveAt) {
		return len(line), a.leave()
	}
	return len(line), nil
}

// perform plays the scenario, and checks that nothing of it is left.
func perform(t *testing.T, ctx context.Context, options Options) error {
	t.Helper()
	var s stage
	err := s.run(ctx, options)
	if s.postgres == nil {
		t.Fatalf("no server was started: %v", err)
	}
	if _, err := os.Stat(s.postgres.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left behind: %v", s.postgres.Dir, err)
	}
	if s.cfg != nil && !strings.HasPrefix(s.cfg.DataDir, s.postgres.Dir) {
		t.Errorf("the data directory %s is outside what is removed", s.cfg.DataDir)
	}
	wait.For(t, "the server's processes to end", func() bool {
		processes, err := exec.Command("ps", "-A", "-o", "args").Output()
		return err == nil && !strings.Contains(string(processes), s.postgres.Dir)
	})
	if s.slack != nil && len(s.slack.Violations()) > 0 {
		t.Errorf("Slack's limits were broken: %v", s.slack.Violations())
	}
	return err
}

func TestTheStoryIsToldInOrder(t *testing.T) {
	t.Parallel()
	var out audience
	if err := perform(t, t.Context(), Options{Out: &out}); err != nil {
		t.Fatalf("%v\n%s", err, &out.text)
	}
	rest := strings.Join(strings.Fields(out.text.String()), " ")
	for _, want := range []string{
		`Jobs flow`, `Job 3 is done`,
		`A true idle`, `0 rows, no error`, `canary: idle`,
		`CREATE POLICY own_jobs`, `Heads-up`,
		`inserts job 4`, `0 rows, no error`, `canary: blind`,
		`blindspot\.state\.jobs: blind, (1 of 1 job|1\+ of 1\+ jobs) hidden \(policy_filter`, // a slow database gives lower bounds
		`#ops, .* after the INSERT`, `Queue jobs is blind`, `Cause: Policy own_jobs`,
		`Fix: Have the worker set`, `Or: `, `CREATE POLICY \w+ ON public\.jobs FOR UPDATE TO worker`,
		`The fix`, `CREATE POLICY \w+ ON public\.jobs FOR UPDATE TO worker`,
		`Job 4 is done`, `incident resolved`, `Resolved after`,
		`blindspot replay`, `jobs change`, `jobs blind`, `resolved after`,
		`A second incident`, `inserts job 5`, `0 rows, no error`, `hidden from the running worker`, `Cause: .*web.*mailer`,
		`The rollback`, `Job 5 is done`, `incident resolved`,
		`their files are gone`,
	} {
		at := regexp.MustCompile(`(?U)` + want).FindStringIndex(rest)
		if at == nil {
			t.Fatalf("no %q in its place in:\n%s", want, &out.text)
		}
		rest = rest[at[1]:]
	}
	if strings.Contains(out.text.String(), "\x1b") {
		t.Error("there is colour, though none was asked for")
	}
}

func TestNothingIsLeftWhenCancelled(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"config", "inserts job 4"} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			out := audience{leaveAt: line, leave: func() error { cancel(); return nil }}
			if err := perform(t, ctx, Options{Out: &out, Colour: true}); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
			if text := out.text.String(); strings.Contains(text, "Recovery") || !strings.Contains(text, "\x1b[1m") {
				t.Errorf("want the start of the scenario, in colour; got:\n%s", text)
			}
		})
	}
}

func TestNothingIsLeftWhenThePipeCloses(t *testing.T) {
	t.Parallel()
	out := audience{leaveAt: "Jobs flow", leave: func() error { return syscall.EPIPE }}
	if err := perform(t, t.Context(), Options{Out: &out}); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("got %v", err)
	}
}

func TestWrappingKeepsTheWordsWithinTheWidth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.StringMatching(`[a-zé]{1,20}`)).Draw(t, "words"), " ")
		width, hang := rapid.IntRange(minWidth, maxWidth).Draw(t, "width"), rapid.IntRange(0, 30).Draw(t, "hang")
		lines := wrap(text, width, hang)
		if got := strings.Join(strings.Fields(strings.Join(lines, " ")), " "); got != text {
			t.Fatalf("got %q", got)
		}
		for _, line := range lines {
			if utf8.RuneCountInString(line) > width {
				t.Fatalf("%q is too wide", line)
			}
		}
	})
}
