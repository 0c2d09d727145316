package discover

import (
	"context"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// tenants is a setting that a policy compares with a job's tenant, and a query for its values.
type tenants struct{ setting, column, query string }

// isolation is a table's policies, and what they rest on.
type isolation struct {
	Policies  []string
	Functions map[string]string
	Parents   map[string]struct {
		Table  pg.OID
		Column string
	}
}

// tenantName leaves out users: no worker acts as each of them in turn.
var tenantName = oneOf(`(?:.*_)?(tenant|org|organi[sz]ation|account|workspace|compan(?:y|ie)|team|customer|client|shop|store|merchant|project|site)s?(?:_id|_uuid)?`)

func (s *Survey) findTenants(ctx context.Context, conn *pg.Conn) error {
	oids := make([]pg.OID, len(s.queues))
	for i, q := range s.queues {
		oids[i] = q.OID
	}
	found, err := read[map[pg.OID]isolation](ctx, conn, tenantsSQL, pg.OIDs(oids))
	if len(found) == 0 {
		return err
	}
	lists := slices.DeleteFunc(slices.Clone(s.Tables), func(t *table) bool { return !tenantName.MatchString(snake(t.Raw)) })
	for _, q := range s.queues {
		for _, policy := range found[q.OID].Policies {
			setting, c := found[q.OID].compared(q.table, detector.ParseSQL(policy))
			if c == nil {
				continue
			}
			if list, key := found[q.OID].listOf(c, q.Schema, lists); key != nil {
				q.guess.tenants = tenants{setting, c.Name, "select " + key.Name + " from " + list.Name}
				break
			}
		}
	}
	return nil
}

// compared finds where a policy says that a tenant's column equals a setting.
func (iso isolation) compared(t *table, policy detector.Tokens) (setting string, c *column) {
	r := reader{shape: &shape{table: t}, alias: t.Raw}
	r.plain(policy).Any(func(s detector.Tokens, i int) bool {
		if !s[i].Is("=") {
			return false
		}
		columns, settings := r.columnsIn(s), s.Settings()
		for name, source := range iso.Functions {
			if s.Names(name) {
				settings = append(settings, detector.ParseSQL(source).Settings()...)
			}
		}
		// PostgREST sets request.* from a token.
		if len(columns) == 1 && tenantName.MatchString(snake(columns[0].Raw)) && len(settings) == 1 &&
			ownSetting.MatchString(settings[0]) && !strings.HasPrefix(settings[0], "request.") {
			setting, c = settings[0], columns[0]
		}
		return c != nil
	})
	return setting, c
}

var ownSetting = oneOf(`\w+(\.\w+)+`)

// listOf returns the table that a tenant's column refers to, or else the only one that is named after it.
func (iso isolation) listOf(c *column, schema string, lists []*table) (*table, *column) {
	if parent, ok := iso.Parents[c.Raw]; ok {
		if i := slices.IndexFunc(lists, func(t *table) bool { return t.OID == parent.Table }); i >= 0 {
			return lists[i], lists[i].column(parent.Column)
		}
		return nil, nil
	}
	stem := strings.TrimSuffix(tenantName.FindStringSubmatch(snake(c.Raw))[1], "y")
	named := slices.DeleteFunc(slices.Clone(lists), func(t *table) bool {
		name, id := snake(t.Raw), t.column("id")
		return !strings.HasPrefix(name, stem) || strings.Contains(name, "_") || id == nil || id.Category != c.Category || t.Schema != schema && t.Schema != "public"
	})
	if len(named) != 1 {
		return nil, nil
	}
	return named[0], named[0].column("id")
}
