package discover

import (
	"context"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

func claimFunctions(ctx context.Context, conn *pg.Conn, tables []pg.OID) (map[pg.OID][]detector.ClaimFunction, error) {
	found, err := detector.ClaimFunctions(ctx, conn, tables)
	if err != nil {
		return nil, fmt.Errorf("cannot read the catalog: %s", pg.Describe(err))
	}
	return found, nil
}

func (s *Survey) findClaimFunctions(ctx context.Context, conn *pg.Conn) error {
	var oids []pg.OID
	for _, q := range s.queues {
		oids = append(oids, q.OID)
	}
	found, err := claimFunctions(ctx, conn, oids)
	if err != nil {
		return err
	}
	for _, q := range s.queues {
		q.functions = slices.DeleteFunc(found[q.OID], func(f detector.ClaimFunction) bool { return q.preset != nil && f.MayBeALibrarys() })
	}
	return nil
}

// claimFunction returns the function that the worker is taken to claim through, or nil.
func (s *Survey) claimFunction(q *queue) *detector.ClaimFunction {
	if q.worker.role == nil || s.userOf(q, q.worker.Raw).Claiming {
		return nil // that session's own statement locks the table
	}
	if i := slices.IndexFunc(q.functions, func(f detector.ClaimFunction) bool { return slices.Contains(f.Callers, q.worker.Raw) }); i >= 0 {
		return &q.functions[i]
	}
	return nil
}

func (s *Survey) userOf(q *queue, role string) user {
	users := s.access[q.OID].Users
	if i := slices.IndexFunc(users, func(u user) bool { return u.Role == role }); i >= 0 {
		return users[i]
	}
	return user{Role: role}
}

// candidates returns the roles that can use a queue's table, directly or through its likeliest function.
func (s *Survey) candidates(q *queue) []user {
	users := slices.Clone(s.access[q.OID].Users)
	if len(q.functions) == 0 {
		return users
	}
	function := q.functions[0]
	for _, caller := range function.Callers {
		i := slices.IndexFunc(users, func(u user) bool { return u.Role == caller })
		if i < 0 {
			i, users = len(users), append(users, user{Role: caller})
		}
		users[i].lends = function.Definer && caller == function.Owner
		users[i].calls = !function.Public && caller != function.Owner
	}
	return users
}

func (p *page) claimFunction(s *Survey, q *queue) {
	chosen := s.claimFunction(q)
	var others []string
	for _, function := range q.functions {
		if chosen == nil || function.Name != chosen.Name {
			others = append(others, function.Name)
		}
	}
	if chosen == nil {
		for _, name := range others[:min(len(others), 3)] {
			p.line("    # claim_function: %s # if the worker calls it", scalar(name))
		}
		return
	}
	p.line("    # GUESS: the worker claims through this function. If it queries the table itself, write false.")
	if len(others) > 0 {
		p.line("    # It could also be %s.", some(others))
	}
	p.value("    claim_function", chosen.Name)
}

// needs suggests the tables that a job refers to.
func (p *page) needs(references []reference) {
	if len(references) == 0 {
		return
	}
	p.line("    # The tables that a job refers to. List those in which its handler must see the row.")
	p.line("    # needs:")
	for _, r := range references {
		p.value("    #   - table", r.Table)
		if r.Ambiguous {
			p.value("    #     where", r.Where)
		}
	}
}
