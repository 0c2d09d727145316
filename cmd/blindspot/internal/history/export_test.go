package history

import "time"

// SetPatience sets the wait for a request that a read can do without.
func (s *Store) SetPatience(d time.Duration) { s.patience = d }
