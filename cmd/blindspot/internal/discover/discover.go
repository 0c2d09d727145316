// Package discover finds the job queues in a database, and works out a first
// configuration and a least-privilege watcher for them. Only Apply changes
// the database.
package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// Watcher is the role that the SQL creates.
	Watcher       = "blindspot_watcher"
	watcherPolicy = "blindspot_watches"
)

// Options name the database, and override the guesses.
type Options struct {
	URL        config.Secret // what it leaves out comes from the PG* variables
	Tables     []string      // if any, take just these, whatever they look like
	Pending    string        // the condition of the one table in Tables
	WorkerRole string
	Existing
	Progress func(step string) // may be nil; called concurrently

	planTimeout time.Duration // for each queue's advice on an index; zero means 5 s
}

// Survey is what was found in one database.
type Survey struct {
	*server
	url    config.Secret
	pooled bool
	queues []*queue
	// nearMisses are tables that resemble a queue, but too little to be taken for one.
	nearMisses []string
	access     map[pg.OID]access
	setup
}

type queue struct {
	*table
	name   string
	preset *config.Preset // nil for a home-made table
	guess  guess          // of a home-made table
	worker worker
	// functions seem to claim its jobs. The most likely is first.
	functions []detector.ClaimFunction
	index     string // the CREATE INDEX that it lacks
}

// pending is empty if the user has to decide it.
func (q *queue) pending() string {
	switch {
	case q.preset != nil:
		return q.preset.For(q.Name, q.columnNames()).Pending
	case q.guess.doubt != "":
		return ""
	}
	return q.guess.pending
}

func (q *queue) isUndecided() bool { return q.pending() == "" }

func (s *Survey) decided() []*queue {
	return slices.DeleteFunc(slices.Clone(s.queues), (*queue).isUndecided)
}

func (s *Survey) undecided() []*queue {
	return slices.DeleteFunc(slices.Clone(s.queues), func(q *queue) bool { return !q.isUndecided() })
}

// Run surveys a database. Finding no queue is an error, which says what to try next.
func Run(ctx context.Context, options Options) (*Survey, error) {
	progress := options.Progress
	if progress == nil {
		progress = func(string) {}
	}
	url, err := config.LoginFromFlag("URL", options.URL.Reveal())
	if err != nil {
		return nil, err
	}
	progress("connecting")
	conn, err := connect(ctx, url)
	if err != nil {
		return nil, err
	}
	defer conn.Hangup()

	progress("reading the catalog")
	s := &Survey{url: url, pooled: !conn.Direct}
	if s.server, err = read[*server](ctx, conn, serverSQL); err != nil {
		return nil, err
	}
	progress("looking for queues among " + humanize.Count(int64(len(s.Tables)), "table"))
	if err := s.findQueues(ctx, conn, options); err != nil {
		return nil, err
	}
	if len(s.queues) == 0 && options.File == nil {
		return nil, s.nothingFound()
	}
	s.nameQueues()
	if err := s.takeExisting(ctx, conn, options.Existing); err != nil {
		return nil, err
	}

	progress("looking for the workers of " + humanize.Count(int64(len(s.queues)), "queue"))
	var oids []pg.OID
	for _, q := range s.queues {
		oids = append(oids, q.OID)
	}
	if s.access, err = read[map[pg.OID]access](ctx, conn, accessSQL, pg.OIDs(oids)); err != nil {
		return nil, err
	}
	if err := s.findClaimFunctions(ctx, conn); err != nil {
		return nil, err
	}
	if err := s.chooseWorkers(options.WorkerRole); err != nil {
		return nil, err
	}
	if err := s.planGrants(ctx, conn); err != nil || len(s.decided()) == 0 {
		return s, err
	}
	return s, s.adviseIndexes(ctx, cmp.Or(options.planTimeout, 5*time.Second), progress)
}

func connect(ctx context.Context, url config.Secret) (*pg.Conn, error) {
	login, err := pg.ParseLogin(url)
	if err != nil {
		return nil, err
	}
	conn, err := login.Connect(ctx, pg.Handlers{})
	if err != nil {
		fix := "give the primary's URL, as in postgres://USER:PASSWORD@HOST:5432/DATABASE, or set the PG* variables"
		if pg.LoginRefused(err) {
			fix = "check the user, and the password in the URL, PGPASSWORD or .pgpass"
		}
		return nil, fmt.Errorf("cannot connect to database %s as %s: %s; %s", login.Database, login.User, pg.Describe(err), fix)
	}
	return conn, nil
}

func (s *Survey) nothingFound() error {
	text := fmt.Sprintf("found no job queue among the %s of database %s, and wrote nothing.", humanize.Count(int64(len(s.Tables)), "table"), s.Database.Name)
	if len(s.nearMisses) > 0 {
		text += "\nThe nearest: " + some(s.nearMisses) + "."
	}
	if len(s.Tables) > 0 {
		text += "\nIf you know the job table, name it: blindspot init URL --table NAME"
	}
	if len(s.OtherDatabases) > 0 {
		text += "\nIf the jobs are in another database, put that in the URL. This server also has " + some(s.OtherDatabases) + "."
	}
	return errors.New(printable(text))
}

var notInName = regexp.MustCompile(`[^\w-]+`)

// nameQueues calls a queue after its library or its table, and after its schema
// too where that is not enough.
func (s *Survey) nameQueues() {
	simple := func(text string) string {
		text = strings.Trim(notInName.ReplaceAllString(text, "_"), "_-")
		if text == "" {
			return "queue"
		}
		return text[:min(len(text), 57)] // leaves room for a number
	}
	uses := map[string]int{}
	for _, q := range s.queues {
		q.name = simple(q.Raw)
		if q.preset != nil && strings.HasSuffix("."+q.preset.Table, "."+q.Raw) {
			q.name = q.preset.Name
		}
		uses[strings.ToLower(q.name)]++
	}
	taken := map[string]bool{}
	for _, q := range s.queues {
		if uses[strings.ToLower(q.name)] > 1 {
			q.name = simple(q.Schema + "_" + q.name)
		}
		for stem, n := q.name, 2; taken[strings.ToLower(q.name)]; n++ {
			q.name = fmt.Sprintf("%s_%d", stem, n)
		}
		taken[strings.ToLower(q.name)] = true
	}
}

// adviseIndexes asks the planner, as this login. Where that may not read a
// table there is no advice until the first `check`.
func (s *Survey) adviseIndexes(ctx context.Context, timeout time.Duration, progress func(string)) error {
	cfg := &config.Config{ProbeTimeout: timeout}
	queues := s.decided()
	for _, q := range queues {
		cfg.Queues = append(cfg.Queues, config.Queue{Name: q.name, Database: s.url, Table: q.Name, Pending: q.pending(), Worker: config.Worker{Role: s.Me}})
	}
	var done atomic.Int64
	indexes, err := detector.MissingIndexes(ctx, cfg, func() {
		progress(fmt.Sprintf("checking indexes: %d of %d queues", done.Add(1), len(queues)))
	})
	for i, index := range indexes {
		queues[i].index = index
	}
	return err
}
