package probe

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// This file works out the least that the watcher must be granted.

//go:embed reads.sql
var readsSQL string

// Read is the columns of one table that the watcher reads. The names are quoted.
type Read struct {
	Table        pg.OID
	Name, Schema string
	Columns      []string
}

// rowVersion are the system columns that say where a row is, who wrote it and who has locked it.
var rowVersion = []string{"ctid", "tableoid", "xmin", "xmax"}

// WatcherReads returns what the watcher reads of each table. It reads no row.
func (p *Prober) WatcherReads(ctx context.Context) ([]Read, error) {
	_, _ = p.Rehearse(ctx) // this finds the worker's date style, in which the conditions are written
	if err := p.prepare(ctx); err != nil {
		return nil, err
	}
	pl := p.plan
	statements := []string{"SELECT FROM " + pl.Table.Name + " WHERE false"}
	for _, condition := range []string{p.queue.Pending, p.queue.Paused, p.queue.CanaryRow, p.runningCondition()} {
		statements[0] += " AND " + pg.Condition(cmp.Or(condition, "true"))
	}
	if tenants := p.queue.Worker.Tenants; tenants != nil {
		statements = append(statements, "SELECT FROM "+pg.Condition(tenants.Query)+" tenant WHERE false")
	}
	for _, n := range pl.Needs {
		statements = append(statements, "SELECT FROM "+pl.Table.Name+" JOIN "+n.Table.Name+" "+n.Alias+" ON "+pg.Condition(n.Join)+" WHERE false")
	}
	var reads []Read
	for _, statement := range statements {
		names, whole := namesIn(tokenize(statement))
		rows, err := p.asWatcher(ctx, "pending", setLocal("row_security", "on"), pg.SQL(statement), pg.SQL(readsSQL, pg.Array(names), pg.Array(whole)))
		if err != nil {
			return nil, err
		}
		var found []Read
		if err := json.Unmarshal(rows[2][0], &found); err != nil {
			return nil, err
		}
		for _, read := range found {
			reads = addRead(reads, read)
		}
	}

	reads = addRead(reads, pl.ownRead(pl.key, rowVersion))
	for _, n := range pl.Needs {
		if needed, err := p.proberOf(pl.Rules, n, nil).planTable(n.Rules); err == nil {
			reads = addRead(reads, needed.ownRead(needed.key, []string{"xmin"}))
		}
		for _, setting := range n.Config.Settings {
			if column, found := columnNamed(pl.Table.Columns, setting.Column); found {
				reads = addRead(reads, pl.ownRead([]rules.Column{column}, nil))
			}
		}
	}
	return reads, nil
}

// ownRead is some columns of the plan's table, and those by which its policies sort rows. They
// tell which of several policies hides a row.
func (pl *plan) ownRead(columns []rules.Column, system []string) Read {
	if base := pl.Base(); base != nil {
		for _, policy := range slices.Concat(base.Policies, base.CheckOnly) {
			// A claim function may be given to a role for which other policies hold.
			if policy.ForActor || pl.ClaimFunction != nil {
				columns = slices.Concat(columns, slices.DeleteFunc(slices.Clone(policy.Columns), func(c rules.Column) bool { return !sortsRows(policy, c) }))
			}
		}
	}
	return Read{Table: pl.Table.OID, Name: pl.Table.Name, Schema: pl.Table.Schema, Columns: slices.Concat(rules.Privilege{}.Lacks(columns), system)}
}

// secretName matches the columns that may hold a credential, which a policy compares just as it does a tenant.
var secretName = regexp.MustCompile(`(?i)token|secret|passw|passphrase|credential|hash|digest|signature|session|cookie|(api|access|private|auth|signing)_?key|(^|_)(pwd|pass|pin|otp|jwt|salt|nonce)(_|$)`)

// sortsRows reports whether a policy compares a column as it is, as it does a tenant. A payload is looked into instead.
func sortsRows(policy rules.Policy, column rules.Column) bool {
	name := `(\w+\.)?` + regexp.QuoteMeta(column.Name)
	value := `(` + name + `|\(` + name + `\)::text)`
	return !slices.Contains([]pg.OID{pgtype.JSONOID, pgtype.JSONBOID, pgtype.ByteaOID}, column.Type) && !secretName.MatchString(column.Raw) &&
		regexp.MustCompile(`\(`+value+` (=|IN) | = `+value+`\)`).MatchString(policy.Using+policy.Check)
}

// namesIn returns the names in some SQL, and those of the tables whose whole rows it reads.
func namesIn(sql tokens) (names, whole []string) {
	text := sql.String()
	for i, token := range sql {
		name := identifier(token)
		if name == "" || sql.at(i+1) == "(" && !isOneOf(sql.at(i-1), "from", "join") {
			continue
		}
		names = append(names, name)
		// A table is followed by its alias, which stands for the whole row in alias.* and in f(alias).
		for _, alias := range []string{token, sql.at(i + 1), sql.at(i + 2)} {
			usedWhole := strings.Contains(text, " "+alias+" . *") || strings.Contains(text, "( "+alias+" )")
			if identifier(alias) != "" && usedWhole && (alias != sql.at(i+2) || isOneOf(sql.at(i+1), "as")) {
				whole = append(whole, name)
			}
		}
	}
	return names, whole
}

func addRead(reads []Read, more Read) []Read {
	i := slices.IndexFunc(reads, func(read Read) bool { return read.Table == more.Table })
	if i < 0 {
		return append(reads, more)
	}
	for _, column := range more.Columns {
		if !slices.Contains(reads[i].Columns, column) {
			reads[i].Columns = append(reads[i].Columns, column)
		}
	}
	return reads
}
