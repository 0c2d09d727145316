package discover

import (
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

	var shapes []shape
	var oids []pg.OID
	var columns []string
	for _, t := range others {
		if sh := shapeOf(t); len(named) > 0 || sh.evidence() > 0 {
			shapes = append(shapes, sh)
			if sh.status != nil {
				oids, columns = append(oids, t.OID), append(columns, sh.status.Raw)
			}
		}
	}
	values, err := read[map[pg.OID]states](ctx, conn, statesSQL, pg.OIDs(oids), pg.Array(columns))
	if err != nil {
		return err
	}
	for _, sh := range shapes {
		switch g := sh.guess(values[sh.OID]); {
		case g.likely || len(named) > 0:
			s.queues = append(s.queues, &queue{table: sh.table, guess: g})
		case g.possible:
			s.nearMisses = append(s.nearMisses, sh.Name)
		}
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
	return nil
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
