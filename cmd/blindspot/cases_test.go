package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline/pipelinetest"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// incidentCase is a file of testdata/cases.
type incidentCase struct {
	Setup, Change, Poll string
	Watcher             string
	// WatcherLosesGrant is true when the change drops a column that the least-privilege watcher was granted.
	WatcherLosesGrant bool `yaml:"watcher_loses_grant"`
	Queue             map[string]any
	Expect            struct {
		State           event.Status
		Pending, Hidden int64
		Uncounted       bool
		Loud            bool
		CanaryPasses    bool `yaml:"canary_passes"`
		Cause           event.Code
		Stage           event.Stage
		Command         event.Command
		Mentions        []string
		Innocent        []string
		Changed         string
		Untested        []event.Command
	}

	*testbed.Bed `yaml:"-"`
	role         string
	settings     map[string]any
}

// way is how the watcher finds out what the worker gets.
type way string

const (
	byFunction   way = "by probe function"
	byMembership way = "by SET ROLE"
	byURL        way = "by URL"
)

func TestCases(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob("testdata/cases/*.yaml")
	if len(files) == 0 {
		t.Fatal("no cases")
	}
	beds := newBedPool(t)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".yaml"), func(t *testing.T) {
			t.Parallel()
			c := readCase(t, file, beds.take(t))
			fixes := c.play(t)
			for _, way := range []way{byMembership, byURL} {
				c.reset(t, way)
				c.Exec(t, c.Change)
				c.verifyState(t, "check "+string(way), c.check(t))
			}
			for _, fix := range fixes {
				if fix.SQL != "" {
					c.verifyFix(t, fix)
				}
			}
		})
	}
}

func readCase(t *testing.T, file string, bed *testbed.Bed) *incidentCase {
	text, err := os.ReadFile(file)
	c := &incidentCase{Bed: bed}
	if err := cmp.Or(err, yaml.Unmarshal(text, c)); err != nil {
		t.Fatal(err)
	}
	worker := c.Queue["worker"].(map[string]any)
	c.role = worker["role"].(string)
	c.settings, _ = worker["settings"].(map[string]any)
	return c
}

// bedPool lets subtests use one server after another, since wiping one costs far less than starting one.
type bedPool struct {
	parent *testing.T
	free   chan *testbed.Bed
}

func newBedPool(t *testing.T) bedPool { return bedPool{t, make(chan *testbed.Bed, 1000)} }

// take returns a server that the test has to itself until it ends, and must wipe.
func (p bedPool) take(t *testing.T) (bed *testbed.Bed) {
	select {
	case bed = <-p.free:
	default:
		bed = testbed.New(p.parent, "select")
	}
	t.Cleanup(func() {
		if !t.Failed() {
			p.free <- bed
		}
	})
	return bed
}

const wipe = `do $$ declare name text; begin
	for name in select nspname from pg_namespace where nspname !~ '^pg_|^information_schema$' loop
		execute format('drop schema %I cascade', name);
	end loop;
	for name in select rolname from pg_roles where rolname !~ '^pg_|^postgres$' loop
		execute format('drop owned by %I; drop role %1$I', name);
	end loop;
	create schema public;
	grant usage on schema public to public;
	alter database postgres reset all;
end $$`

const grantAll = `do $$ begin execute (
	select format('grant usage on schema %s to watcher; grant select on all tables in schema %1$s to watcher', string_agg(quote_ident(nspname), ','))
	from pg_namespace where nspname !~ '^pg_|^information_schema$'); end $$;`

// reset leaves the server as the case's setup does, with a watcher that is no superuser.
func (c *incidentCase) reset(t *testing.T, way way) *config.Config {
	c.Exec(t, wipe)
	c.Exec(t, c.Setup)
	watcher := "create role watcher login noinherit bypassrls;"
	switch c.Watcher {
	case "":
	case "policy":
		watcher = fmt.Sprintf("create role watcher login noinherit; create policy watcher_reads_all on %s for select to watcher using (true);", c.Queue["table"])
	default:
		t.Fatalf("unknown kind of watcher %q", c.Watcher)
	}
	worker := map[string]any{"role": c.role}
	switch way {
	case byFunction:
		c.Exec(t, watcher)
	case byMembership:
		c.Exec(t, watcher+grantAll+"grant "+pg.Ident(c.role)+" to watcher")
	case byURL:
		c.Exec(t, watcher+grantAll)
		worker = map[string]any{"url": c.URL(c.role)}
	}
	if c.settings != nil {
		worker["settings"] = c.settings
	}
	queue := maps.Clone(c.Queue)
	queue["name"], queue["worker"] = "q", worker
	line, _ := json.Marshal(queue)
	c.Dir = t.TempDir()
	cfg := c.Config(t, testbed.Brisk, string(line))
	if way == byFunction {
		c.GrantLeast(t, cfg)
	}
	return cfg
}

// play takes the case through run, check and the worker's canary with the default watcher, and returns run's fixes.
func (c *incidentCase) play(t *testing.T) []event.Fix {
	cfg := c.reset(t, byFunction)
	if c.WatcherLosesGrant {
		c.Expect.Uncounted = true
		defer func() { c.Expect.Uncounted = false }()
	}
	c.Install(t, cfg)
	run := pipelinetest.Start(t, cfg)
	defer run.Stop()
	if first := run.Await(t, "a verdict", func(e event.Event) bool { return e.State != nil }).State; !first.State.Healthy() {
		t.Fatalf("before the change: %+v: %+v", first, first.Cause)
	}
	c.Exec(t, c.Change)

	carried, err := c.asWorker(t, c.Poll)
	if c.Expect.Loud && err == nil {
		t.Error("the worker's poll raises no error")
	}
	if want := c.Expect.Pending - c.Expect.Hidden; c.Expect.Stage != "" && carried != want {
		t.Errorf("the worker carries %d jobs through, and the case says %d: %v", carried, want, err)
	}
	checked := c.check(t)
	c.verifyState(t, "check", checked)
	if c.Expect.State.Healthy() {
		if c.Expect.State == event.Idle {
			run.AwaitState(t, event.Idle)
		}
		c.verifyCanary(t)
		for _, e := range run.Events() {
			if e.State != nil && !e.State.State.Healthy() && !behindTheMigration(e.State) {
				t.Errorf("run raised %+v: %+v", e.State, e.State.Cause)
			}
		}
		return nil
	}
	state := run.AwaitState(t, event.Blind, event.Partial)
	if !state.Complete && !c.Expect.Uncounted {
		state = run.Await(t, "whole counts", func(e event.Event) bool { return e.State != nil && e.State.Complete }).State
	}
	c.verifyState(t, "run", state)
	c.verifyCanary(t)
	if len(state.Cause.Fixes) == 0 {
		t.Errorf("no fix for %+v", state.Cause)
	}
	return state.Cause.Fixes
}

// behindTheMigration is true of the unknown that is right while a slow change holds its lock.
func behindTheMigration(state *event.State) bool {
	return state.State == event.Unknown && strings.Contains(state.Cause.Summary, "exclusive lock")
}

func (c *incidentCase) check(t *testing.T) *event.State {
	ran := blindspot(t, "check", "--json", "--config", c.Path())
	var state event.State
	if err := json.Unmarshal([]byte(ran.stdout), &state); err != nil {
		t.Fatalf("%v\n%+v", err, ran)
	}
	if want := map[bool]int{true: 0, false: exitFinding}[state.State.Healthy()]; ran.status != want {
		t.Fatalf("exit status %d, want %d: %+v", ran.status, want, ran)
	}
	return &state
}

func (c *incidentCase) verifyState(t *testing.T, through string, state *event.State) {
	t.Helper()
	cause := cmp.Or(state.Cause, &event.Cause{})
	wantCounts := counts(&c.Expect.Pending, &c.Expect.Hidden)
	if c.Expect.Uncounted {
		wantCounts = counts(nil, nil)
	}
	// A case that leaves the cause, the stage or the command out accepts any.
	want := fmt.Sprintln(c.Expect.State, wantCounts, cmp.Or(c.Expect.Cause, cause.Code), cmp.Or(c.Expect.Stage, cause.Stage), cmp.Or(c.Expect.Command, cause.Command))
	got := fmt.Sprintln(state.State, counts(state.Pending, state.Hidden), cause.Code, cause.Stage, cause.Command)
	if got != want || state.State.Healthy() != (state.Cause == nil) || !state.Complete && !c.Expect.Uncounted || !slices.Equal(state.Untested, c.Expect.Untested) {
		t.Errorf("%s: got %s, want %s: %+v", through, got, want, cause)
	}
	for _, name := range c.Expect.Mentions {
		if !strings.Contains(cause.Summary, name) {
			t.Errorf("%s: %q does not mention %s", through, cause.Summary, name)
		}
	}
	for _, name := range c.Expect.Innocent {
		if text, _ := json.Marshal(cause); strings.Contains(string(text), name) {
			t.Errorf("%s: %s is blamed in %s", through, name, text)
		}
	}
	if c.Expect.Changed != "" && strings.HasPrefix(through, "run") && !strings.Contains(fmt.Sprint(cause.Changes), c.Expect.Changed) {
		t.Errorf("%s: the changes %v do not say %q", through, cause.Changes, c.Expect.Changed)
	}
}

func counts(pending, hidden *int64) string {
	text, _ := json.Marshal(map[string]*int64{"pending": pending, "hidden": hidden})
	return string(text)
}

// asWorker counts the rows of a statement in the worker's own session, and rolls it back.
func (c *incidentCase) asWorker(t *testing.T, statement string) (int64, error) {
	conn, err := pgx.Connect(t.Context(), c.URL(c.role))
	if err != nil {
		return 0, err
	}
	defer conn.Close(t.Context())
	sql := "begin;"
	for name, value := range c.settings {
		sql += fmt.Sprintf("select set_config('%s', %s, true);", name, pg.Literal(value.(string)))
	}
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		return 0, err
	}
	tag, err := conn.Exec(t.Context(), statement)
	if err != nil {
		return 0, err // the tag may be an earlier statement's
	}
	return tag.RowsAffected(), nil
}

func (c *incidentCase) verifyCanary(t *testing.T) {
	t.Helper()
	if c.Expect.Cause == event.LoginFailed {
		return
	}
	rows, err := c.asWorker(t, "select 1 from blindspot.canary where queue = 'q'")
	// It cannot try a DELETE policy that depends on the row. Past the claim it tests only the writes' privileges.
	blind := c.Expect.State == event.Blind && !c.Expect.CanaryPasses && (c.Expect.Command != event.Delete || c.Expect.Cause != event.PolicyFilter) &&
		(cmp.Or(c.Expect.Stage, event.StageClaim) == event.StageClaim || c.Expect.Stage == event.StageWrite && c.Expect.Cause == event.PrivilegeMissing)
	if err != nil || rows == 0 != blind {
		t.Errorf("the worker's canary gave %d rows, error %v", rows, err)
	}
}

var widening = regexp.MustCompile(`(?i)\b(TO|ROLE) (PUBLIC|anon|authenticated)\b|DISABLE ROW`)

// verifyFix applies a fix and compares the result with the worker's own poll.
func (c *incidentCase) verifyFix(t *testing.T, fix event.Fix) {
	if widening.MatchString(fix.SQL) {
		t.Errorf("this gives end users more: %s", fix.SQL)
	}
	c.reset(t, byURL)
	c.Exec(t, c.Change)
	c.Exec(t, fix.SQL)
	state := c.check(t)
	obtained, err := c.asWorker(t, c.Poll)
	if !state.State.Healthy() || err != nil || obtained != c.Expect.Pending {
		t.Errorf("after %s\nthe queue is %s (%+v), and the poll gets %d of %d jobs, error %v", fix.SQL, state.State, state.Cause, obtained, c.Expect.Pending, err)
	}
}
