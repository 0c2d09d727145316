package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/demo"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Play two incidents on throwaway servers",
		Long: `Play two incidents. Jobs flow, a policy hides them from the worker, the alert
arrives, its fix is applied, and the queue recovers. Then a worker is deployed
with the wrong role, and its own polls give it away.

It starts a PostgreSQL of its own (an installed one, or else a download into the
user's cache directory), the embedded NATS, a small worker and a stand-in for
Slack, and removes them when it ends. It reads no configuration and touches no
database of yours.`,
		Example: `  blindspot demo
  BLINDSPOT_PG_BIN=/usr/lib/postgresql/18/bin blindspot demo`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// With SIGPIPE caught, a closed pipe fails a write instead of killing the process before it has cleaned up.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

			width, _, notTerminal := term.GetSize(int(os.Stdout.Fd()))
			err := demo.Run(cmd.Context(), demo.Options{Out: cmd.OutOrStdout(), Colour: colourOf(cmd), Paced: notTerminal == nil, Width: max(width, 0)})
			switch {
			case errors.Is(err, syscall.EPIPE):
				return nil
			case err != nil && errors.Is(err, context.Cause(cmd.Context())):
				cmd.PrintErrln("\nStopped; the servers and their files are gone.")
				return exitStatus(exitCannotTell)
			}
			return err
		},
	}
}
