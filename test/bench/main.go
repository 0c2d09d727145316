// Command bench measures the blindspot binary on throwaway servers, beside
// sql_exporter, Prometheus and Alertmanager where they are installed, and prints
// a Markdown table of figures and targets.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
)

// scenarioLimit ends a scenario that hangs.
const scenarioLimit = 15 * time.Minute

type scenario struct {
	name, about string
	run         func(context.Context, *lab) error
}

var scenarios = []scenario{
	{"latency", "COMMIT to NATS and Slack with settle: 0s, against the baseline at its best", latencyAtBest},
	{"defaults", "COMMIT to Slack with default settings, against the baseline at 1 s intervals", latencyByDefault},
	{"busy", "one hidden job among 2,000 visible jobs a second", busyQueue},
	{"writer", "the insert rate of 1 writer, against no trigger", oneWriter},
	{"writers", "the insert rate of 32 writers, against no trigger", manyWriters},
	{"bulk", "the rate of 5,000-row inserts and COPY, against no trigger", bulkInserts},
	{"claims", "the worker's claim rate, against no trigger", claimRates},
	{"deploy", "a worker deployed without its tenant setting, to Slack", badDeploys},
	{"check", "check on 1M pending jobs, and on ten times as many", checkBacklog},
	{"backlog", "run on 1M pending jobs", runOnBacklog},
	{"shapes", "check on 1M pending jobs through a view, with column grants or with a uuid key", checkShapes},
	{"keyorder", "run on 1M pending jobs with a uuid key and column grants", runInKeyOrder},
	{"tenants", "check with 1,000 and 5,000 tenants from a query, 1 ms away", manyTenants},
	{"finished", "run on 10M finished rows with no index", runOnFinishedRows},
	{"quiet", "memory and CPU with one quiet queue, and the baseline's", quietQueue},
	{"many", "500 queues in one database", manyQueues},
	{"canary", "install, and the worker's canary against its poll, with 1 queue and with 1,000", workerCanary},
	{"history", "replay and postmortem of 1M events", storedEvents},
	{"commands", "init, audit, install and status among 5,000 tables", otherCommands},
}

func main() {
	cmd := &cobra.Command{
		Use:          "bench [SCENARIO...]",
		Short:        "Measure blindspot against its targets",
		Long:         "Measure blindspot against its targets, on Linux. The table goes to standard output.\nA missed target is no error; a scenario that cannot be measured is.",
		Example:      "  go run ./test/bench > figures.md\n  go run ./test/bench --quick latency writers",
		Args:         cobra.OnlyValidArgs,
		SilenceUsage: true,
	}
	for _, s := range scenarios {
		cmd.ValidArgs = append(cmd.ValidArgs, s.name)
	}
	quick := cmd.Flags().Bool("quick", false, "use small sizes and few rounds, to see that the scenarios work")
	binary := cmd.Flags().String("binary", "", "measure the blindspot at this `PATH` (default: build the checkout)")
	list := cmd.Flags().Bool("list", false, "list the scenarios")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if *list {
			for _, s := range scenarios {
				fmt.Printf("%-9s %s\n", s.name, s.about)
			}
			return nil
		}
		return measure(cmd.Context(), names, *binary, *quick)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := cmd.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func measure(ctx context.Context, names []string, binary string, quick bool) error {
	pgserver.ForgetEnvironment()
	machine, err := describeMachine()
	if err != nil {
		return fmt.Errorf("the benchmark needs Linux's /proc: %w", err)
	}
	dir, err := os.MkdirTemp("", "blindspot-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if binary == "" {
		progress("building blindspot")
		binary, err = program.Build(ctx, dir)
	} else {
		binary, err = filepath.Abs(binary)
	}
	if err != nil {
		return err
	}

	results := &report{}
	results.note("%s", machine)
	if quick {
		results.note("A quick run: the sizes are small and the rounds few, so the figures prove nothing.")
	}
	var failures error
	for _, s := range scenarios {
		if ctx.Err() != nil || len(names) > 0 && !slices.Contains(names, s.name) {
			continue
		}
		progress("%s: %s", s.name, s.about)
		results.scenario = s.name
		start, l := time.Now(), &lab{report: results, binary: binary, dir: dir, quick: quick}
		if err := l.try(ctx, s); err != nil {
			results.add("the scenario failed", "", "", notMeasured)
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
		}
		progress("%s took %s", s.name, time.Since(start).Round(time.Second))
	}
	fmt.Print(results.markdown())
	return errors.Join(failures, ctx.Err())
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
