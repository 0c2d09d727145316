package discover

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// source is a function, or a statement of pg_stat_statements. Its text can hold secrets.
type source struct {
	Name              string // empty for a statement
	Source, Arguments string
}

// mayClaim is a quick test that spares most sources from being parsed.
func (src source) mayClaim(tables map[string]bool) bool {
	for word := range strings.FieldsFuncSeq(strings.ToLower(src.Source), func(r rune) bool { return r <= ' ' || strings.ContainsRune(`".,;()`, r) }) {
		if word == "skip" || tables[word] {
			return true
		}
	}
	return false
}

// claim is a SELECT that picks the rows that a worker takes.
type claim struct {
	source
	schema, table, alias string // raw
	from, where          detector.Tokens
	variables            map[string]detector.Tokens
	skipsLocked          bool

	term // what where comes to
}

// findClaims gives each table the claims that name it. Many functions take a first row and
// write, so without SKIP LOCKED that counts only for a table that was named or looks like a queue.
func findClaims(ctx context.Context, conn *pg.Conn, shapes []*shape, named bool) error {
	sources, err := readSources(ctx, conn)
	if err != nil {
		return err
	}
	byName := map[string][]*shape{}
	suspects := map[string]bool{}
	for _, s := range shapes {
		byName[s.Raw] = append(byName[s.Raw], s)
		if named || s.weight >= likelyFrom-1 {
			suspects[strings.ToLower(s.Raw)] = true
		}
	}
	var inFunctions []pg.OID
	for _, src := range sources {
		if !src.mayClaim(suspects) {
			continue
		}
		code := detector.ParseSQL(src.Source)
		for _, c := range claimsIn(code, src.Name != "") {
			c.source, c.variables = src, variablesOf(detector.ParseSQL(src.Arguments), code)
			for _, s := range byName[c.table] {
				if (c.schema == "" || c.schema == s.Schema) && (c.skipsLocked || suspects[strings.ToLower(s.Raw)]) {
					s.claims = append(s.claims, c)
					if src.Name != "" {
						inFunctions = append(inFunctions, s.OID)
					}
				}
			}
		}
	}
	if len(inFunctions) == 0 {
		return nil
	}
	// Functions that cancel, rescue or clear away jobs pick rows too.
	functions, err := claimFunctions(ctx, conn, inFunctions)
	for _, s := range shapes {
		s.claims = slices.DeleteFunc(s.claims, func(c claim) bool {
			return c.Name != "" && !slices.ContainsFunc(functions[s.OID], func(f detector.ClaimFunction) bool {
				return f.Name == c.Name || strings.HasPrefix(f.Name, c.Name+"(")
			})
		})
	}
	return err
}

func readSources(ctx context.Context, conn *pg.Conn) ([]source, error) {
	found, err := read[struct {
		Statistics string
		Functions  []source
	}](ctx, conn, claimsSQL)
	if err != nil || found.Statistics == "" {
		return found.Functions, err
	}
	// A host may refuse the view. The guess then says what it rests on instead.
	statements, _ := read[[]source](ctx, conn, strings.Replace(statementsSQL, "{schema}", found.Statistics, 1))
	return append(found.Functions, statements...), ctx.Err()
}

// claimsIn finds each SELECT that skips locked rows, or that takes the first few rows
// and either locks them or is part of something that writes.
func claimsIn(code detector.Tokens, writes bool) (claims []claim) {
	writes = writes || code.At(0).Is("update", "delete") || code.At(0).Is("with") && code.Has("update", "delete")
	for i, t := range code {
		if !code.At(i - 1).Is("exists") {
			claims = append(claims, claimsIn(t.Inner, writes)...)
		}
		if !t.Is("select") {
			continue
		}
		query := until(code[i+1:], ";", "loop", "select", "union")
		from := query.Index("from")
		if from < 0 {
			continue
		}
		c := claim{from: until(query[from+1:], "where", "group", "order", "limit", "offset", "fetch", "for", "into")}
		if rest := query[from+1+len(c.from):]; rest.At(0).Is("where") {
			c.where = until(rest[1:], "group", "order", "limit", "offset", "fetch", "for", "into")
		}
		c.skipsLocked = query.At(query.Index("skip")+1).Is("locked") && query.Index("for") >= 0
		if c.skipsLocked || query.Index("limit", "fetch") >= 0 && query.Index("desc") < 0 && (writes || query.Index("for") >= 0) {
			c.findTable(query.At(query.Index("of") + 1))
			claims = append(claims, c)
		}
	}
	return claims
}

// size counts tokens, with those in groups.
func size(s detector.Tokens) int {
	n := len(s)
	for _, t := range s {
		n += size(t.Inner)
	}
	return n
}

func until(s detector.Tokens, words ...string) detector.Tokens {
	if end := s.Index(words...); end >= 0 {
		return s[:end]
	}
	return s
}

// findTable takes the table that FOR UPDATE OF names, or else the first.
func (c *claim) findTable(locked detector.Token) {
	for i := range c.from {
		if i > 0 && !c.from[i-1].Is("join", ",") {
			continue
		}
		item, schema := until(c.from[i:], "join", "inner", "left", "cross", "on", "using", ","), ""
		if item.At(0).Is("only") {
			item = item[1:]
		}
		if item.At(1).Is(".") {
			schema, item = item[0].Text, item[2:]
		}
		if alias := item.At(len(item) - 1).Text; i == 0 || alias == locked.Text {
			c.schema, c.table, c.alias = schema, item.At(0).Text, alias
		}
	}
}

// variablesOf returns the defaults of a function's arguments, and the first values of its variables.
func variablesOf(arguments, body detector.Tokens) map[string]detector.Tokens {
	declared := until(body[body.Index("declare")+1:], "begin")
	if body.Index("declare") < 0 {
		declared = nil
	}
	variables := map[string]detector.Tokens{}
	for _, d := range slices.Concat(arguments.Split(","), declared.Split(";")) {
		if at := d.Index("default", ":=", "="); at > 0 && !d.At(at+1).Is("null") && size(d) <= 40 {
			variables[d[0].Text] = d[at+1:]
		}
	}
	// One that is assigned later has no one value.
	body[max(0, body.Index("begin")):].Any(func(s detector.Tokens, i int) bool {
		if s[i].Kind == sqltoken.Word && (s.At(i+1).Is(":=") || s.At(i-1).Is("into")) {
			delete(variables, s[i].Text)
		}
		return false
	})
	return variables
}

// readClaims works out each claim's condition, and keeps those of the best kind:
// a function has the constants that pg_stat_statements has lost.
func (s *shape) readClaims() {
	for i := range s.claims {
		c := &s.claims[i]
		r := reader{shape: s, alias: c.alias, variables: c.variables, statement: c.Name == ""}
		c.term = r.claim(c.from, c.where)
	}
	rank := func(c claim) (rank int) {
		if c.skipsLocked {
			rank += 2
		}
		if c.Name != "" {
			rank++
		}
		return rank
	}
	s.claims = slices.DeleteFunc(s.claims, func(c claim) bool {
		// Without SKIP LOCKED, a SELECT that says nothing of being ready is a lookup.
		return c.never || c.taken || !c.skipsLocked && (c.sql == "" || c.lookup)
	})
	if len(s.claims) > 0 {
		best := rank(slices.MaxFunc(s.claims, func(a, b claim) int { return cmp.Compare(rank(a), rank(b)) }))
		s.claims = slices.DeleteFunc(s.claims, func(c claim) bool { return rank(c) < best })
	}
}

func (c claim) describe() string {
	if c.Name == "" {
		return "a claim in pg_stat_statements"
	}
	return "the claim in " + c.Name
}

func (s *shape) guessFromClaims() guess {
	first := s.claims[0]
	g := guess{pending: cmp.Or(first.sql, "true"), basis: first.describe(), leftOut: first.leftOut, doubt: first.doubt}
	if first.filled > 0 && s.states.basis != "" {
		g.basis += ", and " + s.states.basis
	}
	for _, c := range s.claims[1:] {
		if c.sql != first.sql {
			g.doubt = cmp.Or(g.doubt, "more than one claim takes its rows, and they differ")
		}
	}
	return g
}
