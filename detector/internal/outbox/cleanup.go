package outbox

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// deleteOldKeys deletes the keys of instances that are gone: soon after the start,
// and then ever less often, down to once an hour.
func (o *Outbox) deleteOldKeys(ctx context.Context) {
	for pause := o.timing.lease.Renew; timeutil.Sleep(ctx, pause); pause = min(4*pause, time.Hour) {
		if err := o.deleteOldKeysOnce(ctx); err != nil {
			o.log.Debug("cannot delete the keys of former instances", "error", err)
		}
	}
}

// deleteOldKeysOnce spares an instance that a queue's record still names, as the queue's
// next leader wants to know when it last watched.
func (o *Outbox) deleteOldKeysOnce(ctx context.Context) error {
	gone, err := o.goneInstances(ctx)
	if err != nil || len(gone) == 0 {
		return err
	}
	queues, err := o.bucket.kv.List(ctx, queueKey)
	if err != nil {
		return err
	}
	for _, name := range queues {
		record, err := o.bucket.queue(ctx, name)
		if err != nil {
			return err
		}
		gone = slices.DeleteFunc(gone, func(id string) bool { return id == record.Leader })
	}
	for _, id := range gone {
		for _, key := range []string{setupKey + id, leaseKey + id} {
			_, revision, err := o.bucket.kv.Get(ctx, key)
			if err == nil && revision != 0 {
				err = o.bucket.kv.Delete(ctx, key, revision)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *Outbox) goneInstances(ctx context.Context) ([]string, error) {
	var ids []string
	for _, prefix := range []string{leaseKey, setupKey} {
		found, err := o.bucket.kv.List(ctx, prefix)
		if err != nil {
			return nil, err
		}
		ids = append(ids, found...)
	}
	slices.Sort(ids)
	ids = slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == o.contents.instanceID() })

	var checks errgroup.Group
	checks.SetLimit(16)
	for i, id := range ids {
		checks.Go(func() error {
			_, gone, err := o.endIfSilent(ctx, id)
			if !gone {
				ids[i] = ""
			}
			return err
		})
	}
	err := checks.Wait()
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" }), err
}
