package main

import (
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline"
	"github.com/blindspot-pg/blindspot/internal/config"
)

func newRunCommand(g *globals) *cobra.Command {
	var only, format, level string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Watch the queues, store events in NATS and send alerts",
		Long: `Watch the queues, store their events in NATS JetStream and send alerts, until
SIGTERM or Ctrl-C. Logs go to standard error. SIGHUP reloads the config; if the new
one is wrong, the old one stays in force.

It starts even while a database or NATS is down. At the start, it exits with status 2
if a database refuses the watcher's login or shows that a queue's settings are wrong.
If the same settings have worked before, it keeps running and reports that queue as unknown.`,
		Example: `  blindspot run
  blindspot run --config /etc/blindspot/blindspot.yaml --log-format json
  blindspot run --only detector   # and --only notifier elsewhere, on the same nats.url`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, err := newLogger(cmd, format, level)
			if err != nil {
				return err
			}
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			defer signal.Stop(hangups)
			load := func() (*config.Config, error) { return g.loadFor(settingsOfRun(only)) }
			cfg, err := load()
			if err != nil {
				return err
			}
			return pipeline.RunReloading(cmd.Context(), cfg, only, log, pipeline.Reloads{Signals: hangups, Load: load})
		},
	}
	cmd.Flags().StringVar(&only, "only", "", "run only this `PART`, detector or notifier; needs nats.url")
	cmd.Flags().StringVar(&format, "log-format", "text", "`FORMAT` of the logs: text (key=value) or json")
	cmd.Flags().StringVar(&level, "log-level", "info", "lowest `LEVEL` to log: debug, info, warn or error")
	completeFlag(cmd, "only", oneOf(pipeline.Detector, pipeline.Notifier))
	completeFlag(cmd, "log-format", oneOf("text", "json"))
	completeFlag(cmd, "log-level", oneOf("debug", "info", "warn", "error"))
	return cmd
}

// settingsOfRun returns the settings that `run` reads with the given --only.
func settingsOfRun(only string) config.Use {
	switch only {
	case pipeline.Detector:
		return config.Everything &^ config.Alerts
	case pipeline.Notifier:
		return config.Store | config.Alerts | config.Health
	default:
		return config.Everything
	}
}

func newLogger(cmd *cobra.Command, format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(levelName)); err != nil {
		return nil, fmt.Errorf("--log-level takes debug, info, warn or error, not %q", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options)), nil
	default:
		return nil, fmt.Errorf("--log-format takes text or json, not %q", format)
	}
}
