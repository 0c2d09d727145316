package config

import (
	"cmp"
	"reflect"
)

// OnlyRole reports whether the flags name a worker and no queue.
func (f Flags) OnlyRole() bool {
	named := f.WorkerRole != "" || f.WorkerURL != ""
	f.Database, f.WorkerRole, f.WorkerURL, f.Settings, f.ProbeTimeout = "", "", "", nil, ""
	return named && reflect.ValueOf(f).IsZero()
}

// RoleFromFlags returns a configuration whose one queue has a worker and no table.
// Any login can read the catalog, so the worker's own serves if no other is given.
func RoleFromFlags(f Flags) (*Config, error) {
	f.Database, f.Table, f.Pending = cmp.Or(f.Database, f.WorkerURL), "none", "true"
	cfg, err := FromFlags(f)
	if err != nil {
		return nil, err
	}
	cfg.Queues = []Queue{{Database: cfg.Queues[0].Database, Worker: cfg.Queues[0].Worker}}
	return cfg, nil
}
