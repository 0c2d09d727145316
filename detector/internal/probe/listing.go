package probe

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// listing is the rows of a scope as the watcher saw them in one snapshot.
type listing struct {
	snapshot string
	keys     []Key
	versions string // the xmin of each, separated by commas
}

func (pl *plan) listStatement(sc scope) pg.Statement {
	where := sc.condition
	if sc.within != nil {
		where += " AND " + sc.within(pl)
	}
	if sc.order != "" {
		where += " ORDER BY " + sc.order
	}
	version := "0"
	if pl.watcherMayRead("xmin") {
		version = "xmin"
	}
	sql := fmt.Sprintf(`SELECT pg_catalog.pg_current_snapshot(), pg_catalog.json_agg(%s), pg_catalog.string_agg(blindspot_version::text, ',')
FROM (SELECT %s, %s AS blindspot_version FROM %s WHERE %s LIMIT %d) %s`,
		pl.textArray(pl.key), columnList(pl.key), version, pl.Table.Name, where, sc.limit+1, pl.Table.Bare)
	if sc.keys != nil {
		return pl.withKeys(sql, sc.keys)
	}
	return pg.SQL(sql)
}

func (pl *plan) readListing(row pg.Row, sc scope) (listing, error) {
	listed := listing{snapshot: row.Text(0), versions: row.Text(2)}
	if row[1] == nil {
		return listed, nil
	}
	if err := json.Unmarshal(row[1], &listed.keys); err != nil {
		return listed, err
	}
	if len(listed.keys) > sc.limit {
		if sc.all {
			return listed, errOverflow
		}
		listed.keys = listed.keys[:sc.limit]
	}
	if pl.keyProven {
		return listed, nil
	}

	var nullable [][]*string
	if err := json.Unmarshal(row[1], &nullable); err != nil {
		return listed, err
	}
	seen := make(map[string]bool, len(listed.keys))
	for i, key := range listed.keys {
		joined := key.Joined()
		if seen[joined] || slices.Contains(nullable[i], nil) {
			return listed, misconfigured("key", "The key (%s) is null or repeats among the pending jobs of %s.",
				strings.Join(pl.keyColumns(), ", "), pl.Table.Name).
				withFix("Set `key` to columns that identify a job, or leave it out.", "")
		}
		seen[joined] = true
	}
	return listed, nil
}

// unchangedSince returns the keys that an earlier listing has with the same row version.
func (l listing) unchangedSince(earlier listing) []Key {
	if len(l.keys) == 0 {
		return nil
	}
	was := make(map[string]string, len(earlier.keys))
	versions := strings.Split(earlier.versions, ",")
	for i, key := range earlier.keys {
		was[key.Joined()] = versions[i]
	}
	var unchanged []Key
	versions = strings.Split(l.versions, ",")
	for i, key := range l.keys {
		if was[key.Joined()] == versions[i] {
			unchanged = append(unchanged, key)
		}
	}
	return unchanged
}
