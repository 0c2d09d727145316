package discover

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// recogniseLibraries returns the libraries' queues, and the tables that belong
// to no library or extension.
func (s *Survey) recogniseLibraries() (queues []*queue, others []*table) {
	siblings := map[string][]string{}
	for _, t := range s.Tables {
		siblings[t.Schema] = append(siblings[t.Schema], t.Raw)
	}

	presets := config.Presets()
	installed := map[string][]*config.Preset{} // by schema
	taken := map[*table]bool{}
	for _, t := range s.Tables {
		columns, integers := t.columnNames(), t.integerColumns()
		i := slices.IndexFunc(presets, func(p config.Preset) bool {
			return (!t.Partition || p.Signature.Parent != "") && p.Recognises(t.Raw, columns, integers, siblings[t.Schema])
		})
		if i < 0 {
			continue
		}
		q := &queue{table: t, preset: &presets[i]}
		queues, taken[t] = append(queues, q), true
		if !slices.Contains(installed[t.Schema], q.preset) {
			installed[t.Schema] = append(installed[t.Schema], q.preset)
		}
	}

	for _, t := range s.Tables {
		owned := slices.ContainsFunc(installed[t.Schema], func(p *config.Preset) bool { return p.Owns(t.Schema, t.Raw) })
		if !taken[t] && !t.Partition && !t.Extension && !owned {
			others = append(others, t)
		}
	}
	return queues, others
}

func (t *table) integerColumns() (names []string) {
	for _, c := range t.Columns {
		if c.Type == pgtype.Int4OID || c.Type == pgtype.Int8OID {
			names = append(names, c.Raw)
		}
	}
	return names
}
