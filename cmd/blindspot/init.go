package main

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/discover"
	"github.com/blindspot-pg/blindspot/internal/config"
)

func newInitCommand(g *globals) *cobra.Command {
	var options discover.Options
	cmd := &cobra.Command{
		Use:   "init [URL]",
		Short: "Find the queues in a database and write a configuration",
		Long: `Find the queue libraries and home-made job tables in a database, write a commented
configuration with no secret in it, and print the SQL for a least-privilege watcher
and the next commands. It changes nothing in the database and never overwrites a file.

Give the login that will run the SQL: it is written to suit that login's rights.
What the URL leaves out comes from the PG* variables and .pgpass.`,
		Example: `  blindspot init "$ADMIN_URL"
  PGHOST=db.internal PGDATABASE=app blindspot init
  blindspot init "$ADMIN_URL" --table app.mail --worker-role mailer --config mail.yaml
  blindspot init "$ADMIN_URL" --print > migrations/0041_watcher.sql`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().StringArrayVar(&options.Tables, "table", nil, "take this `TABLE` instead of searching; repeatable")
	cmd.Flags().StringVar(&options.WorkerRole, "worker-role", "", "the workers' `ROLE`, instead of a guess")
	printOnly := cmd.Flags().Bool("print", false, "print only the watcher's SQL, and write no file")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 {
			options.URL = config.Secret(args[0])
		}
		if err := discover.CheckFree(g.configPath); err != nil && !*printOnly {
			return err
		}
		survey, err := surveyWithProgress(cmd, options)
		if err != nil {
			return err
		}
		if *printOnly {
			_, err := fmt.Fprint(cmd.OutOrStdout(), survey.SQL())
			return err
		}
		if err := survey.Write(g.configPath); err != nil {
			return err
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), survey.Steps(g.configPath, cmd.Flags().Changed("config")))
		return err
	}
	return cmd
}

// surveyWithProgress reports progress on a timer, because a slow query reports nothing until it ends.
func surveyWithProgress(cmd *cobra.Command, options discover.Options) (*discover.Survey, error) {
	var step atomic.Value
	options.Progress = func(now string) { step.Store(now) }
	progress, done := newProgress(cmd), make(chan struct{})
	defer func() { done <- struct{}{} }()
	go func() {
		for tick := time.Tick(time.Second / 4); ; {
			select {
			case <-tick:
				progress("%v", step.Load())
			case <-done:
				return
			}
		}
	}()
	return discover.Run(cmd.Context(), options)
}
