package checker

import (
	"context"
	"errors"

	"github.com/blindspot-pg/blindspot/detector/internal/access"
)

// AuditQueue examines the queue's rules.
func (c *Checker) AuditQueue(ctx context.Context, options access.Options) (*access.Report, error) {
	report, err := access.AuditQueue(ctx, c.prober, c.queue, options)
	return report, c.locatedUnlessOfFile(err)
}

// AuditRole examines all that the worker was granted. The queue needs no table.
func (c *Checker) AuditRole(ctx context.Context, against *access.File) (*access.RoleReport, error) {
	report, err := access.AuditRole(ctx, c.prober, c.queue, against)
	return report, c.locatedUnlessOfFile(err)
}

func (c *Checker) locatedUnlessOfFile(err error) error {
	if errors.Is(err, access.ErrOtherConfig) {
		return err
	}
	return c.located(err)
}
