package rules

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

//go:embed foreign_keys.sql
var foreignKeysSQL string

// Need is a table in which a job's handler must reach the job's rows.
type Need struct {
	// Rules are the worker's on that table, read as if it were a job table.
	*Rules
	Config config.Need
	// Join is true of a job and a row that it needs. It calls the job by its
	// table's name, and the row Alias.
	Join, Alias string
	// Required is true when a foreign key makes sure that every job has such a row.
	Required bool
}

// GuardedCast shows users how to write a need's `where` so that no job makes it raise an error.
const GuardedCast = "id = CASE WHEN args->>'id' ~ '^[0-9]{1,9}$' THEN (args->>'id')::int END"

// CastMayFail reports whether the need's `where` has a cast that some job's value could fail, with no CASE to guard it.
func (n Need) CastMayFail() bool {
	code, fallible := codeOf(n.Config.Where), false
	for i, t := range code {
		if t.Is("case") {
			return false
		}
		fallible = fallible || t.Is("cast") || t.Is("::") && code.at(i+1).Value != "text"
	}
	return fallible
}

func (l *loader) loadNeed(ctx context.Context, of Subject, configured config.Need) (Need, error) {
	table := configured.Key + ".table"
	loaded, err := load(ctx, l.conn, Subject{Table: configured.Table, Login: of.Login, Acting: of.Acting}, ownSearchPath)
	switch _, missing := errors.AsType[*MissingError](err); {
	case missing:
		return Need{}, &SettingError{table, fmt.Sprintf("There is no table %s on the watcher's search path.", configured.Table),
			"Write its name as in SQL: schema.table, with double quotes around a part that has capitals."}
	case pg.Rejected(err):
		return Need{}, &SettingError{table, fmt.Sprintf("The watcher cannot look up %s: %s.", configured.Table, pg.Describe(err)),
			"Grant it USAGE on the schema. `blindspot init` prints all the grants that it lacks."}
	case err != nil:
		return Need{}, err
	case loaded.Table.Kind != "r" && loaded.Table.Kind != "p":
		return Need{}, &SettingError{table, loaded.Table.Name + " is not a table.", "Name the table that holds the rows."}
	}
	need := Need{Rules: loaded.Rules, Config: configured, Join: configured.Where, Alias: loaded.Table.Bare}
	if need.Join != "" {
		return need, nil
	}

	if need.Alias == l.Table.Bare {
		need.Alias = "needed"
	}
	var keys []struct {
		Join     string
		Required bool
	}
	if err := l.conn.JSON(ctx, &keys, pg.Fixed(foreignKeysSQL, l.Table.OID.String(), need.Table.OID.String(), l.Table.Bare, need.Alias)); err != nil {
		return Need{}, err
	}
	var joins []string
	for _, key := range keys {
		need.Join, need.Required, joins = key.Join, key.Required, append(joins, "`"+key.Join+"`")
	}
	switch between := l.Table.Name + " and " + need.Table.Name; {
	case len(keys) == 0:
		return Need{}, &SettingError{configured.Key, "There is no foreign key between " + between + ".",
			fmt.Sprintf("Say which rows a job needs, as in {table: %s, where: %s.id = %s.some_column}.", configured.Table, need.Alias, l.Table.Bare)}
	case len(keys) > 1:
		return Need{}, &SettingError{configured.Key, "There is more than one foreign key between " + between + ".",
			"Choose with `where`: " + strings.Join(joins, " or ") + "."}
	}
	return need, nil
}
