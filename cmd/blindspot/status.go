package main

import (
	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/internal/config"
)

func newStatusCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each queue's current state",
		Long: `Ask the running blindspot processes for each queue's state, and for any problem of their own.
A queue that no process answers for is shown as not watched.
It connects to the database only to confirm that the answers are about that database.

Exit status: 0 all is well; 1 a queue is blind, partial or stalled, or blindspot has a
problem; 2 a queue is unknown or not watched.`,
		Example: `  blindspot status
  blindspot status --json | jq '.queues[] | select(.incident)'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.loadFor(config.Store | config.Database)
			if err != nil {
				return err
			}
			status, err := health.Survey(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(cmd, status)
			} else {
				err = status.WriteTable(cmd.OutOrStdout(), colourOf(cmd))
			}
			switch verdict := status.Verdict(); {
			case err != nil || verdict == health.Healthy:
				return err
			case verdict == health.Finding:
				return exitStatus(exitFinding)
			default:
				return exitStatus(exitCannotTell)
			}
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object with the queues, processes and problems")
	return cmd
}
