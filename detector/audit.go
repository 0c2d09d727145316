package detector

import (
	"context"
	"errors"

	"github.com/blindspot-pg/blindspot/detector/internal/access"
	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// What AuditQueues and AuditRole take and return.
type (
	// AuditOptions say how much an audit does.
	AuditOptions = access.Options
	// EarlierAudit is what `audit --json` printed. It serves for one comparison.
	EarlierAudit = access.File
	// TableReport is the audit of a queue, or of one table of a role.
	TableReport = access.Report
	// RoleReport is the audit of all that a role was granted.
	RoleReport = access.RoleReport
)

// ReadEarlierAudit reads a file to compare with.
func ReadEarlierAudit(path string) (*EarlierAudit, error) { return access.ReadFile(path) }

// QueueAudit is the audit of a queue, or why there is none.
type QueueAudit struct {
	Report *TableReport
	Err    error
}

// AuditQueues examines each queue's rules. It needs no jobs and nothing installed.
func AuditQueues(ctx context.Context, cfg *config.Config, options AuditOptions) ([]QueueAudit, error) {
	if options.Against != nil && len(cfg.Queues) > 0 {
		var names []string
		for _, queue := range cfg.Queues {
			names = append(names, queue.Name)
		}
		if err := options.Against.CheckQueues(names); err != nil {
			return nil, err
		}
	}
	return forEachQueue(ctx, cfg, func(c *checker.Checker) QueueAudit {
		report, err := c.AuditQueue(ctx, options)
		return QueueAudit{report, err}
	})
}

// AuditRole examines every table and view that a role was granted. cfg is from [config.RoleFromFlags].
func AuditRole(ctx context.Context, cfg *config.Config, against *EarlierAudit) (report *RoleReport, err error) {
	if against != nil {
		if err := against.CheckQueues(nil); err != nil {
			return nil, err
		}
	}
	failures, err := forEachQueue(ctx, cfg, func(c *checker.Checker) (err error) {
		report, err = c.AuditRole(ctx, against)
		if located, ok := errors.AsType[*config.QueueError](err); ok {
			return located.Err // there is no queue to name
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return report, failures[0]
}
