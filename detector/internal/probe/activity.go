package probe

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

//go:embed activity.sql
var activitySQL string

// Activity is what may explain why the same jobs stay pending.
type Activity struct {
	// Held is true when an open transaction has a pending job locked.
	Held bool
	// Paused is true when every pending job waits on purpose.
	Paused bool
	// Taken is true when a job has left a queue that is too long to list, since the previous call.
	Taken bool
	// Writes counts the updates and deletes that the table has ever had.
	Writes int64
}

// Activity asks what is being done with the jobs of a result.
func (p *Prober) Activity(ctx context.Context, of Result) (activity Activity, err error) {
	err = p.attempt(ctx, func() error {
		// Searching a large table would take too long, so some jobs stand for all.
		allKeys := int64(len(of.Keys)) == of.Pending
		within := p.pace.busy.condition()
		if allKeys {
			within = p.plan.amongKeys()
		}
		// xmax marks a row that some transaction, maybe long over, has locked or
		// changed. Without it only FOR UPDATE tells a consumer from a producer.
		touched, modes := "true", []string{"RowShareLock"}
		if allKeys && p.plan.watcherMayRead("xmax") {
			touched, modes = "xmax <> 0", append(modes, "RowExclusiveLock")
		}
		jobs := pg.SQL(fmt.Sprintf("SELECT bool_or(%s), bool_and(%s IS TRUE) FROM %s WHERE %s AND %s", touched,
			pg.Condition(cmp.Or(p.queue.Paused, "false")), p.plan.Table.Name, pg.Condition(p.queue.Pending), within))
		if allKeys {
			jobs = p.plan.withKeys(jobs.SQL, of.Keys)
		}
		rows, err := p.asWatcher(ctx, "paused", jobs, pg.Fixed(activitySQL, p.plan.Table.OID.String(), pg.Array(modes)))
		if err != nil {
			return err
		}
		activity = Activity{Held: rows[0].Bool(0) && rows[1].Bool(1), Paused: rows[0].Bool(1), Writes: rows[1].Int(0)}
		return nil
	})
	return activity, err
}
