package checker

import (
	"context"
	"time"
)

// ScanAndConfirm does one round of Check as on a table that is slow to scan, and calls between after the scan.
func (c *Checker) ScanAndConfirm(ctx context.Context, between func()) Observation {
	first := c.scanAll(ctx, Options{})
	between()
	c.scanCost = time.Minute
	return c.confirm(ctx, first)
}

var StatisticsInterval = statisticsInterval
