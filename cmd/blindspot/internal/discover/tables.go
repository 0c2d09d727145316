package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

func (s *Survey) findQueues(ctx context.Context, conn *pg.Conn, options Options) error {
	named := options.Tables
	libraries, others := s.recogniseLibraries()
	if len(named) > 0 {
		var err error
		if others, err = s.resolve(named); err != nil {
			return err
		}
		libraries = slices.DeleteFunc(libraries, func(q *queue) bool { return !slices.Contains(others, q.table) })
		for _, q := range libraries {
			others = slices.DeleteFunc(others, func(t *table) bool { return t == q.table })
		}
	}
	s.queues = libraries

	if err := s.findHomeMade(ctx, conn, others, len(named) > 0); err != nil {
		return err
	}
	if options.Pending != "" {
		if len(named) != 1 || len(s.queues) != 1 || s.queues[0].preset != nil {
			return errors.New("--pending is the condition of one home-made job table; name that with --table SCHEMA.TABLE")
		}
		s.queues[0].guess = guess{pending: options.Pending}
	}
	if len(s.queues) > config.MaxQueues {
		return fmt.Errorf("found more than %s, which is more than one configuration holds; choose some with --table", humanize.Count(config.MaxQueues, "queue"))
	}
	return s.findTenants(ctx, conn)
}

// findHomeMade takes the tables that look like queues, or all if the user named them.
func (s *Survey) findHomeMade(ctx context.Context, conn *pg.Conn, tables []*table, named bool) error {
	purposes := map[column]purpose{}
	shapes := make([]*shape, len(tables))
	for i, t := range tables {
		shapes[i] = &shape{table: t, purposes: purposes}
		shapes[i].weight = shapes[i].byNames()
	}
	if err := findClaims(ctx, conn, shapes, named); err != nil {
		return err
	}
	shapes = slices.DeleteFunc(shapes, func(sh *shape) bool { return !named && len(sh.claims) == 0 && sh.weight == 0 })
	if err := readDetails(ctx, conn, shapes); err != nil {
		return err
	}
	for _, sh := range shapes {
		sh.states = sh.readStates()
		sh.readClaims()
		signs, likely, possible := sh.weigh()
		if !likely && !named {
			if possible {
				s.nearMisses = append(s.nearMisses, sh.Name)
			}
			continue
		}
		g := sh.guess()
		if !named {
			g.signs = humanize.List(signs)
		}
		if len(sh.claims) > 0 && g.doubt == "" && !sh.accepts(ctx, conn, g.pending) {
			g.doubt = "the claim's condition does not work outside the claim"
		}
		s.queues = append(s.queues, &queue{table: sh.table, guess: g})
	}
	return ctx.Err()
}

func readDetails(ctx context.Context, conn *pg.Conn, shapes []*shape) error {
	var oids []pg.OID
	var names []string
	for _, sh := range shapes {
		for _, c := range append(sh.epochs(), cmp.Or(sh.status(), &column{})) {
			oids, names = append(oids, sh.OID), append(names, c.Raw)
		}
	}
	found, err := read[map[pg.OID]details](ctx, conn, detailsSQL, pg.OIDs(oids), pg.Array(names))
	for _, sh := range shapes {
		sh.details = found[sh.OID]
	}
	return err
}

// accepts reports whether the server can make sense of a condition. It reads no row.
func (t *table) accepts(ctx context.Context, conn *pg.Conn, condition string) bool {
	_, err := conn.Run(ctx, limits, pg.SQL(fmt.Sprintf("SELECT FROM (SELECT (NULL::%s).*) job WHERE false AND %s", t.Name, pg.Condition(condition))))
	return !pg.Rejected(err) || pg.Code(err) == pg.InsufficientPrivilege
}

// resolve takes a name as written in SQL or as stored. Without a schema it
// stands for the tables of that name in all.
func (s *Survey) resolve(names []string) (tables []*table, err error) {
	for _, name := range names {
		found := false
		for _, t := range s.Tables {
			bare := strings.TrimPrefix(t.Name, s.Schemas[t.Schema].Name+".")
			if slices.Contains([]string{t.Name, bare, t.Raw, t.Schema + "." + t.Raw}, name) {
				found = true
				if !slices.Contains(tables, t) {
					tables = append(tables, t)
				}
			}
		}
		if !found {
			return nil, fmt.Errorf(`--table: database %s has no table %s; write it as psql's \dt *.* lists it`, s.Database.Name, name)
		}
	}
	return tables, nil
}
