package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/report"
	"github.com/blindspot-pg/blindspot/detector"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/discover"
	"github.com/blindspot-pg/blindspot/internal/config"
)

func newInitCommand(g *globals) *cobra.Command {
	var options discover.Options
	cmd := &cobra.Command{
		Use:   "init [URL]",
		Short: "Find the queues in a database, write a configuration and set blindspot up",
		Long: `Find the queue libraries and home-made job tables in a database, write a commented
configuration with no secret in it, and print the SQL for a least-privilege watcher
and each queue's verdict. It never overwrites a file: given an existing one, it prints
the queues to add and the grants that are missing.

It changes the database only with --apply, which shows what it will do, asks, creates
the watcher and runs install. It is safe to run again.

Give the login that will run the SQL: it is written to suit that login's rights.
What the URL leaves out comes from the PG* variables and .pgpass.`,
		Example: `  blindspot init "$ADMIN_URL"
  blindspot init "$ADMIN_URL" --apply
  PGHOST=db.internal PGDATABASE=app blindspot init --apply --yes
  blindspot init "$ADMIN_URL" --table app.mail --worker-role mailer --config mail.yaml
  blindspot init "$ADMIN_URL" --print > migrations/0041_watcher.sql`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().StringArrayVar(&options.Tables, "table", nil, "take this `TABLE` instead of searching; repeatable")
	cmd.Flags().StringVar(&options.Pending, "pending", "", "with one --table, the SQL `CONDITION` of a job that is ready, instead of a guess")
	cmd.Flags().StringVar(&options.WorkerRole, "worker-role", "", "the workers' `ROLE`, instead of a guess")
	cmd.Flags().StringVar(&options.WatcherRole, "watcher-role", "", "the `ROLE` that blindspot logs in as (default "+discover.Watcher+")")
	printOnly := cmd.Flags().Bool("print", false, "print only the watcher's SQL, and write no file")
	apply := cmd.Flags().Bool("apply", false, "also create the watcher and run install, after asking")
	yes := cmd.Flags().Bool("yes", false, "with --apply, do not ask")
	cmd.MarkFlagsMutuallyExclusive("print", "apply")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch input, _ := cmd.InOrStdin().(*os.File); {
		case *yes && !*apply:
			return errors.New("--yes goes with --apply")
		case *apply && !*yes && (!onTerminal(input) || !onTerminal(cmd.ErrOrStderr())):
			return errors.New("--apply asks before it changes the database, and there is no terminal to ask on; add --yes, or leave out --apply to see the SQL")
		}
		if len(args) == 1 {
			options.URL = config.Secret(args[0])
		}
		options.Path, options.FileOnly = g.configPath, *apply
		if options.File, err = g.loadFor(discover.Reads); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w\ninit never overwrites a file: correct this one, or name another with --config", err)
		}
		survey, err := surveyWithProgress(cmd, options)
		if err != nil {
			return err
		}
		if *printOnly {
			return say(cmd, survey.SQL())
		}
		if options.File == nil {
			if err := survey.Write(g.configPath); err != nil {
				return err
			}
		}
		if err := say(cmd, survey.Findings(g.configPath)); err != nil {
			return err
		}
		flagged := cmd.Flags().Changed("config")
		if !*apply {
			return errors.Join(say(cmd, survey.Steps(g.configPath, flagged)), printVerdicts(cmd, survey, false))
		}
		if err := applySurvey(cmd, survey, *yes); err != nil {
			return err
		}
		return errors.Join(printVerdicts(cmd, survey, true), say(cmd, survey.LastStep(g.configPath, flagged)))
	}
	return cmd
}

func say(cmd *cobra.Command, text string) error {
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}

func applySurvey(cmd *cobra.Command, survey *discover.Survey, yes bool) error {
	plan, err := survey.Plan()
	if err != nil {
		return err
	}
	if yes {
		err = say(cmd, plan)
	} else {
		err = confirm(cmd, plan)
	}
	if err != nil {
		return err
	}
	progress := newProgress(cmd)
	warnings, err := survey.Apply(cmd.Context(), cmd.OutOrStdout(), func() { progress("waiting for a lock") })
	for _, warning := range warnings {
		remark(cmd, warning)
	}
	return err
}

// confirm shows the plan on the terminal, wherever standard output goes, and returns nil if the user agrees.
func confirm(cmd *cobra.Command, plan string) error {
	cmd.PrintErr(plan, "\nGo ahead? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no answer is a no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-cmd.Context().Done():
		return cmd.Context().Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("the database was not changed; edit the file if need be, and run this again")
		}
		return nil
	}
}

// printVerdicts leaves the exit status alone, which says only whether init did its work.
func printVerdicts(cmd *cobra.Command, survey *discover.Survey, asWatcher bool) error {
	progress := newProgress(cmd)
	through, verdicts, err := survey.Verdicts(cmd.Context(), asWatcher, detector.CheckOptions{
		Progress: func(queue string, share float64) { progress("%s: %.0f%% covered", queue, 100*share) },
	})
	if err != nil || len(verdicts) == 0 {
		return err
	}
	err = say(cmd, "\nRight now, as seen through "+through+":\n\n")
	for _, verdict := range verdicts {
		verdict.ConfigError = nil // so that its cause is printed with it
		err = cmp.Or(err, report.Check(cmd.OutOrStdout(), colourOf(cmd), verdict))
	}
	return err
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
