package sql

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// canariesPerRead bounds the cost of one Read, however many queues there are.
	canariesPerRead = 25
	// canaryOwnerFiltered is raised by a dry run of the function that asks whether jobs are pending.
	canaryOwnerFiltered = "BS002"
)

var testCanaries = pg.Fixed("SELECT pg_catalog.json_object_agg(id, blindspot.canary_error(id)) FROM pg_catalog.unnest($1::pg_catalog.text[]) id")

// Inspector reads what is installed in one database, and finds canaries that a
// migration has broken. Set Watcher before use. It is not safe for concurrent use.
type Inspector struct {
	Watcher *pg.Pool

	installation string
	next         int               // the index of the next queue to test, in order of name
	failures     map[string]string // SQLSTATEs by queue
}

// Read returns the status. Each call tests the next few canaries, and reports the
// latest results for the others.
func (i *Inspector) Read(ctx context.Context) (Status, error) {
	status, err := ReadStatus(ctx, i.Watcher)
	if err != nil || status.Version != Version {
		return status, err
	}
	if status.Installation != i.installation || i.failures == nil {
		i.installation = status.Installation
		i.failures = map[string]string{}
	}

	names := slices.Sorted(maps.Keys(status.Queues))
	if i.next >= len(names) {
		i.next = 0
	}
	batch := names[i.next:min(i.next+canariesPerRead, len(names))]
	i.next += len(batch)
	i.test(ctx, batch)

	for name, queue := range status.Queues {
		queue.CanaryError = i.failures[name]
		status.Queues[name] = queue
	}
	return status, nil
}

// test updates the results for the queues. One that cannot be tested at the
// moment, such as during a migration, keeps its last result.
func (i *Inspector) test(ctx context.Context, queues []string) {
	statement := testCanaries
	statement.Args = []string{pg.Array(each(queues, queueID))}
	row, err := i.Watcher.Row(ctx, callTimeout, pg.Fixed(limits), statement)
	var codes map[string]string
	if err != nil || json.Unmarshal(row[0], &codes) != nil {
		return
	}
	for _, name := range queues {
		if code := codes[queueID(name)]; !pg.Transient(code) {
			i.failures[name] = code
		}
	}
}
