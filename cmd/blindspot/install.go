package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/installer"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

func newInstallCommand(g *globals) *cobra.Command {
	return withScripts(g, config.Database|config.Probes|config.Triggers, installer.Install, "Installed in", &cobra.Command{
		Use:   "install",
		Short: "Add the insert triggers and the worker's canary",
		Long: `Add the insert triggers and the worker's canary, in a schema called blindspot, or
bring them up to date with the configuration. Each database gets one transaction,
which backs off and retries if the application holds a lock. It is safe to run again.`,
		Example: `  blindspot install --admin "$ADMIN_URL"
  blindspot install --print > migrations/0042_blindspot.sql`,
	})
}

func newUninstallCommand(g *globals) *cobra.Command {
	return withScripts(g, config.Database, installer.Uninstall, "Removed from", &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the triggers and the canary",
		Long: `Remove all that install added, in one transaction for each database. It is safe to
run again. Workers that read the canary get an error from then on.`,
		Example: `  blindspot uninstall --admin "$ADMIN_URL"
  blindspot uninstall --print`,
	})
}

// planner returns the SQL for each of a configuration's databases.
type planner func(context.Context, *config.Config) ([]*installer.Script, error)

// withScripts makes cmd print or apply the planned scripts. done starts the line that reports success.
func withScripts(g *globals, uses config.Use, plan planner, done string, cmd *cobra.Command) *cobra.Command {
	printOnly := cmd.Flags().Bool("print", false, "write the SQL to standard output instead of running it")
	admin := cmd.Flags().String("admin", "", "run it with this `URL`, a login that owns the job tables (default: the watcher)")
	only := cmd.Flags().String("database", "", "where the queues are in several databases, take only the one with this `NAME` or this queue")
	cmd.MarkFlagsMutuallyExclusive("print", "admin")
	cmd.Args = cobra.NoArgs

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := g.loadFor(uses)
		if err != nil {
			return err
		}
		scripts, err := plan(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		if scripts, err = chooseScripts(scripts, *only, *printOnly); err != nil {
			return err
		}
		if *printOnly {
			_, err := fmt.Fprint(cmd.OutOrStdout(), scripts[0].SQL)
			return err
		}

		var adminURL config.Secret
		if *admin != "" {
			if adminURL, err = config.LoginFromFlag("admin", *admin); err != nil {
				return err
			}
		} else if cmd.Flags().Changed("admin") {
			return errors.New("--admin is empty; is its variable set?")
		}
		progress, applied := newProgress(cmd), false
		for _, script := range scripts {
			queues := humanize.Count(int64(len(script.Queues)), "queue")
			slow := time.AfterFunc(3*time.Second, func() { progress("working on %s in %s, in one transaction", queues, script.Database) })
			warnings, err := script.Apply(cmd.Context(), adminURL, func() { progress("waiting for a lock in %s", script.Database) })
			slow.Stop()
			if errors.Is(err, installer.ErrOtherServer) {
				remark(cmd, fmt.Sprintf("database %s (%s) is on another server; run this again with that server's --admin", script.Database, humanize.List(script.Queues)))
				continue
			}
			applied = true
			if err != nil {
				return fmt.Errorf("database %s: %w", script.Database, err)
			}
			for _, warning := range warnings {
				remark(cmd, warning)
			}
			if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s database %s (%s).\n", done, humanize.Line(script.Database), queues); err != nil {
				return err
			}
		}
		if !applied {
			return exitStatus(exitCannotTell)
		}
		return nil
	}
	return cmd
}

func chooseScripts(scripts []*installer.Script, only string, justOne bool) ([]*installer.Script, error) {
	var names []string
	for _, script := range scripts {
		names = append(names, fmt.Sprintf("%s (queue %s)", script.Database, script.Queues[0]))
	}
	scripts = slices.DeleteFunc(scripts, func(script *installer.Script) bool {
		return only != "" && script.Database != only && !slices.Contains(script.Queues, only)
	})
	switch {
	case len(scripts) == 0:
		return nil, fmt.Errorf("--database takes the name of a database or of a queue in it: %s", humanize.List(names))
	case len(scripts) > 1 && justOne:
		return nil, fmt.Errorf("each database has its own SQL; choose from %s with --database", humanize.List(names))
	}
	return scripts, nil
}
