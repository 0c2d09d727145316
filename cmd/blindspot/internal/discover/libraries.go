package discover

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// recogniseLibraries returns the libraries' queues, and the tables that belong
// to no library or extension.
func (s *Survey) recogniseLibraries() (queues []*queue, others []*table) {
	siblings := map[string][]string{}
	byName := map[string]*table{}
	for _, t := range s.Tables {
		siblings[t.Schema] = append(siblings[t.Schema], t.Raw)
		byName[t.Name] = t
	}

	presets := config.Presets()
	installed := map[string][]*config.Preset{} // by schema
	taken := map[*table]bool{}
	for _, t := range s.Tables {
		columns := t.columnNames()
		i := slices.IndexFunc(presets, func(p config.Preset) bool {
			// The first test is a shortcut that avoids searching the schema's other tables.
			return slices.Contains(columns, p.Signature.Columns[len(p.Signature.Columns)-1]) &&
				(!t.Partition || p.Signature.Parent != "") && p.Recognises(t.Raw, columns, siblings[t.Schema])
		})
		if i < 0 {
			continue
		}
		q := &queue{table: t, preset: &presets[i]}
		for _, name := range q.preset.For(t.Name, columns).Consults {
			if consulted := byName[name]; consulted != nil {
				q.consults = append(q.consults, consulted)
			}
		}
		queues, taken[t] = append(queues, q), true
		if !slices.Contains(installed[t.Schema], q.preset) {
			installed[t.Schema] = append(installed[t.Schema], q.preset)
		}
	}

	for _, t := range s.Tables {
		if !taken[t] && !t.Partition && !t.Extension && !slices.ContainsFunc(installed[t.Schema], t.belongsTo) {
			others = append(others, t)
		}
	}
	return queues, others
}

// belongsTo reports whether a table is one of a library's own, such as its
// archive. A library either puts its name before its tables' or has a schema to itself.
func (t *table) belongsTo(p *config.Preset) bool {
	if strings.HasPrefix(t.Raw, p.Name+"_") {
		return true
	}
	prefixed := strings.Contains(p.Signature.Table, p.Name)
	return !prefixed && t.Schema != "public"
}
