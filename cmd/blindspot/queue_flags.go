package main

import (
	"errors"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// addQueueFlags lets a command take one queue from flags instead of a file, and
// returns a function that loads whichever was given.
func addQueueFlags(cmd *cobra.Command, g *globals) (load func() (*config.Config, error)) {
	var queue config.Flags
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&queue.Database, "database", "", "without a file: the watcher's `URL` (default: the PG* variables)")
	flags.StringVar(&queue.Preset, "preset", "", "without a file: the queue `LIBRARY`, such as river")
	flags.StringVar(&queue.Table, "table", "", "without a file: the job `TABLE`")
	flags.StringVar(&queue.Pending, "pending", "", "without a file: the `CONDITION` of a job that is ready")
	flags.StringVar(&queue.WorkerURL, "worker-url", "", "without a file: the worker's own `URL`")
	flags.StringVar(&queue.WorkerRole, "worker-role", "", "without a file: the worker's `ROLE`, instead of its URL")
	flags.StringArrayVar(&queue.Settings, "setting", nil, "without a file: a `NAME=VALUE` that the worker sets; repeatable")
	flags.StringSliceVar(&queue.Claim, "claim", nil, "without a file: the `COMMANDS` that claim a job (default update)")
	flags.StringVar(&queue.ClaimFunction, "claim-function", "", "without a file: the `FUNCTION` that the worker calls to claim a job")
	flags.StringArrayVar(&queue.Writes, "writes", nil, "without a file: a SET `CLAUSE` that the worker applies to a job; repeatable, in order")
	flags.StringArrayVar(&queue.Needs, "needs", nil, "without a file: a `TABLE` that a job's handler reads, or \"TABLE where CONDITION\"; repeatable")
	flags.StringSliceVar(&queue.Key, "key", nil, "without a file: the `COLUMNS` that identify a job (default: the primary key)")
	flags.StringVar(&queue.Reads, "reads", "", "without a file: the `RELATION` as the worker's query spells it")
	flags.StringVar(&queue.ProbeTimeout, "probe-timeout", "", "without a file: the longest `DURATION` of one probe of the table (default 2s)")
	completeFlag(cmd, "preset", completePresets)

	return func() (*config.Config, error) {
		switch {
		case reflect.ValueOf(queue).IsZero():
			return g.loadFor(config.Database | config.Probes)
		case flags.Changed("config"):
			return nil, errors.New("give the queue either by --config or by flags, not both")
		case cmd.Name() == "audit" && queue.OnlyRole():
			return config.RoleFromFlags(queue)
		default:
			return config.FromFlags(queue)
		}
	}
}
