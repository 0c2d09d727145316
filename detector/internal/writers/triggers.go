package writers

import (
	"context"
	_ "embed"
	"slices"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

var (
	//go:embed triggers.sql
	triggersSQL string
	//go:embed targets.sql
	targetsSQL string
)

// BarredWrite is a statement in a trigger's function that the role which fires it may not run.
type BarredWrite struct {
	Trigger, Function, Table string // as written in SQL
	Command                  event.Command
	// Privileged is true if what the role lacks is a policy, not a privilege.
	Privileged bool
}

type target struct {
	Schema, Raw, Name string
	Denied, NoPolicy  []event.Command
}

// BarredWrites looks at the triggers that fire, with a role's own rights, when it runs the commands on a table.
func BarredWrites(ctx context.Context, query Querier, table, role pg.OID, commands []event.Command) ([]BarredWrite, error) {
	var events, names []string
	for _, command := range commands {
		events = append(events, string(command))
	}
	triggers, err := read[[]struct {
		function
		Trigger, Function string
	}](ctx, query, triggersSQL, table.String(), pg.Array(events))
	for _, trigger := range triggers {
		for _, u := range uses(trigger.Source) {
			names = append(names, u.table)
		}
	}
	if len(names) == 0 {
		return nil, err
	}
	targets, err := read[[]target](ctx, query, targetsSQL, pg.Array(names), role.String())
	schemas := map[string][]string{}
	for _, t := range targets {
		schemas[t.Raw] = append(schemas[t.Raw], t.Schema)
	}

	var barred []BarredWrite
	for _, trigger := range triggers {
		for _, u := range uses(trigger.Source) {
			schema := trigger.schemaOf(u, schemas[u.table])
			i := slices.IndexFunc(targets, func(t target) bool { return t.Raw == u.table && t.Schema == schema })
			if i < 0 {
				continue
			}
			t := targets[i]
			write := BarredWrite{Trigger: trigger.Trigger, Function: trigger.Function, Table: t.Name, Command: u.command, Privileged: !slices.Contains(t.Denied, u.command)}
			if (!write.Privileged || slices.Contains(t.NoPolicy, u.command)) && !slices.Contains(barred, write) {
				barred = append(barred, write)
			}
		}
	}
	return barred, err
}
