package checker

// TakeSnapshot returns the last pg_snapshot in which a probe found the rules
// unchanged. It is empty if no probe has since the previous call.
func (c *Checker) TakeSnapshot() string {
	snapshot := c.prober.Snapshot
	c.prober.Snapshot = ""
	return snapshot
}
