package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/notifier"
)

func newDrillCommand(g *globals) *cobra.Command {
	drill := notifier.Drill{Timeout: 15 * time.Second}
	cmd := &cobra.Command{
		Use:   "drill [QUEUE]",
		Short: "Send a marked test incident through NATS to every receiver",
		Long: `Send a marked test incident through NATS to Slack, PagerDuty, Alertmanager and the webhook,
as far as the config has them. Then end it, and say whether each took both. It can page people.

With QUEUE, the drill uses that queue's channel, mention and runbook. It touches no
database, and no real queue's events or threads. If no notifier is running, the
command posts the drill itself and says so.

Exit status: 0 it reached every receiver, 1 it did not, 2 could not tell or bad usage.`,
		Example: `  blindspot drill
  blindspot drill jobs   # as an alert for jobs would arrive, mention included`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: g.completeQueues,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := g.loadFor(config.Store | config.Alerts)
			if err != nil {
				return err
			}
			if len(cfg.Receivers()) == 0 {
				return errors.New("the config has no receiver to drill: " + pipeline.AddReceiver)
			}
			if drill.Timeout < time.Second {
				return errors.New("--timeout must be at least 1s")
			}
			if len(args) == 1 {
				drill.Like = args[0]
				if err := checkListed(cfg, drill.Like); err != nil {
					return err
				}
			}
			drill.Progress = func(step string) { _, _ = fmt.Fprintln(cmd.OutOrStdout(), step) }
			quiet := slog.New(slog.DiscardHandler)
			conn, err := stream.Open(cmd.Context(), cfg)
			if errors.Is(err, stream.ErrNoStore) {
				drill.Progress("`blindspot run` has made no store yet, so this drill uses a temporary NATS and its events are not kept.")
				cfg.DataDir, err = os.MkdirTemp("", "blindspot-drill-")
				if err != nil {
					return err
				}
				defer func() { _ = os.RemoveAll(cfg.DataDir) }()
				conn, err = stream.Serve(cmd.Context(), cfg, quiet)
			}
			if err != nil {
				return err
			}
			defer conn.Close()

			result, err := drill.Run(cmd.Context(), cfg, conn, pipeline.Receivers(cfg, conn, quiet))
			if err != nil {
				return err
			}
			return reportDrill(drill, result)
		},
	}
	cmd.Flags().Var((*durationFlag)(&drill.Timeout), "timeout", "how long to wait for the receivers to take each message")
	return cmd
}

func reportDrill(drill notifier.Drill, result notifier.DrillResult) error {
	for _, problem := range result.Problems {
		drill.Progress(problem)
	}
	if result.Alone {
		drill.Progress("No notifier is running, so this command stood in for one. Real alerts need `blindspot run`.")
	}
	if !result.Recovered {
		return exitStatus(exitFinding)
	}
	return nil
}
