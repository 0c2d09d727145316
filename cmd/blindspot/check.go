package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/report"
	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// maxKeys is how many hidden jobs --keys lists for a queue.
const maxKeys = 1000

func newCheckCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check once whether each worker can obtain its jobs",
		Long: `Probe each queue as its worker, and report any jobs that the worker cannot obtain,
with the cause and a fix. It needs no NATS, and it never writes or locks a row.

The watcher that init sets up probes through functions that install adds. Nothing need
be installed with the worker's own URL, or with a login that may SET ROLE to the worker.

Possible secrets in policy text are masked, unless the output is text on a terminal.

Exit status: 0 all is well; 1 a queue is blind or partial; 2 could not tell.`,
		Example: `  blindspot check
  blindspot check --keys
  blindspot check --json | jq .cause
  blindspot check --database "$DATABASE_URL" --table jobs --pending "status = 'pending'" --worker-role worker`,
		Args: cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print each queue's state as JSON on a line")
	keys := cmd.Flags().Bool("keys", false, fmt.Sprintf("list the keys of up to %d hidden jobs (with --json, on standard error)", maxKeys))
	load := addQueueFlags(cmd, g)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := load()
		if err != nil {
			return err
		}
		progress := newProgress(cmd)
		options := detector.CheckOptions{Progress: func(queue string, share float64) { progress("%s: %.0f%% covered", queue, 100*share) }}
		// Policy text can hold secrets, so it is shown whole only to a person at a terminal.
		options.Unmasked = !*asJSON && onTerminal(cmd.OutOrStdout())
		if *keys {
			options.Keys = maxKeys
		}
		queues, err := detector.Check(cmd.Context(), cfg, options)
		if err != nil {
			return err
		}

		var result outcome
		for _, checked := range queues {
			if err := printChecked(cmd, checked, *asJSON); err != nil {
				return err
			}
			result.finding = result.finding || checked.State.State.Hiding()
			result.unknown = result.unknown || checked.State.State == event.Unknown
			result.addError(checked.ConfigError)
			if checked.Note != "" {
				cmd.PrintErrf("note: %s: %s\n", checked.State.Queue, humanize.Line(checked.Note))
			}
			if checked.MissingIndex != "" {
				cmd.PrintErrf("note: no index serves the pending condition of %s, so each probe reads the whole table. To add one:\n    %s\n",
					checked.State.Queue, humanize.Lines(checked.MissingIndex))
			}
		}
		return result.finish(cmd)
	}
	return cmd
}

func printChecked(cmd *cobra.Command, checked detector.Checked, asJSON bool) error {
	switch {
	case asJSON:
		if err := printJSON(cmd, checked.State); err != nil {
			return err
		}
		return report.Keys(cmd.ErrOrStderr(), checked)
	case checked.ConfigError != nil:
		return nil // outcome.finish prints the error
	default:
		return report.Check(cmd.OutOrStdout(), colourOf(cmd), checked)
	}
}
