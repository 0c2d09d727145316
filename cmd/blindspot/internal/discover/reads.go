package discover

import (
	"cmp"
	"context"
	_ "embed"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

//go:embed granted.sql
var grantedSQL string

// grant is a table or view that the watcher reads.
type grant struct {
	relation
	oid     pg.OID
	columns []string // as written in SQL
	history bool     // of a migration tool
}

// relation describes a table or view, and what the watcher has on it already.
type relation struct {
	Name, Schema, Owner string
	View                bool
	Key                 []string // the columns of a unique index

	// Public is true if PUBLIC may use it. PublicDefiners are the SECURITY DEFINER functions that name it and that PUBLIC may call.
	Public         bool
	PublicDefiners []string

	Whole        bool // by a grant to the watcher itself
	Granted      []string
	Policy       bool   // one that shows it every row
	FreeName     string // for such a policy
	RestrictsAll bool   // a restrictive policy binds every role's SELECT
}

// filtered reports whether row-level security could keep rows that matter from the watcher.
func (s *Survey) filtered(g grant) bool { return !s.watcher.BypassRLS && !g.history && !g.View }

// planGrants works out what the watcher must read, and how much of that it can.
func (s *Survey) planGrants(ctx context.Context, conn *pg.Conn) (err error) {
	if s.cfg, err = s.plannedConfig(); err != nil || len(s.cfg.Queues) == 0 {
		return err
	}
	reads, keyless := s.watcherReads(ctx)
	places := map[pg.OID]int{}
	for _, read := range reads {
		if _, seen := places[read.Table]; !seen {
			places[read.Table], s.grants = len(s.grants), append(s.grants, grant{oid: read.Table})
		}
		g := &s.grants[places[read.Table]]
		g.columns = append(g.columns, without(read.Columns, g.columns)...)
	}
	if err := s.describe(ctx, conn, s.grants); err != nil {
		return err
	}
	for _, oid := range keyless {
		g := &s.grants[places[oid]]
		g.columns = append(g.columns, without(slices.Concat(g.Key, []string{"ctid", "tableoid", "xmin", "xmax"}), g.columns)...)
	}
	histories, err := s.historyGrants(ctx, conn)
	if err != nil {
		return err
	}
	err = s.describe(ctx, conn, histories)
	s.grants = append(s.grants, histories...)
	return err
}

func (s *Survey) describe(ctx context.Context, conn *pg.Conn, grants []grant) error {
	var oids []pg.OID
	for _, g := range grants {
		oids = append(oids, g.oid)
	}
	relations, err := read[map[pg.OID]relation](ctx, conn, grantedSQL, pg.OIDs(oids), s.watcher.Raw, watcherPolicy)
	for i, g := range grants {
		grants[i].relation = relations[g.oid]
	}
	return err
}

// watcherReads has the server parse the queues' conditions. Where it refuses, as it does for a login
// that may not read a table, the names in them have to do, and keyless lists the tables whose keys are still to add.
func (s *Survey) watcherReads(ctx context.Context) (reads []detector.Read, keyless []pg.OID) {
	cfg := s.through(s.url)
	for i, q := range cfg.Queues {
		if q.Worker = s.workerOf(q); lacksWorkerLogin(q) {
			q.Worker.Role = s.Me
		}
		cfg.Queues[i] = q
	}
	if all, err := detector.WatcherReads(ctx, cfg); err == nil {
		return slices.Concat(all...), nil
	}
	for _, q := range cfg.Queues {
		one := *cfg
		one.Queues = []config.Queue{q}
		found, err := detector.WatcherReads(ctx, &one)
		if err == nil {
			reads = append(reads, found[0]...)
			continue
		}
		s.unparsed, s.parseError = append(s.unparsed, q.Name), cmp.Or(s.parseError, err)
		for _, read := range s.readsByName(q) {
			reads, keyless = append(reads, read), append(keyless, read.Table)
		}
	}
	return reads, keyless
}

// readsByName returns the tables that a queue's settings name, each with the columns that they name.
func (s *Survey) readsByName(q config.Queue) (reads []detector.Read) {
	texts := []string{"FROM", q.Table, q.Pending, q.Paused, q.CanaryRow}
	if q.Worker.Tenants != nil {
		texts = append(texts, q.Worker.Tenants.Query)
	}
	for _, need := range q.Needs {
		texts = append(texts, "FROM", need.Table, need.Where)
	}
	tokens := sqltoken.Code(strings.Join(texts, "\n") + "\n; ; ;") // room to look ahead
	for i := range len(tokens) - 3 {
		if !tokens[i].Is("from", "join") {
			continue
		}
		name := tokens[i+1 : i+2]
		if tokens[i+2].Is(".") {
			name = tokens[i+1 : i+4]
		}
		t, err := s.tableNamed(sqltoken.Join(name))
		if err != nil {
			continue
		}
		read := detector.Read{Table: t.OID}
		for _, c := range t.Columns {
			if slices.Contains(q.Key, c.Raw) || slices.ContainsFunc(tokens, func(token sqltoken.Token) bool { return token.IsName() && token.Value == c.Raw }) {
				read.Columns = append(read.Columns, c.Name)
			}
		}
		reads = append(reads, read)
	}
	return reads
}

func without(names, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}
