// Command blindspot tells a queue worker that has no work from one that cannot
// see its work.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// version is set by the linker in release builds.
var version string

// Exit statuses other than 0.
const (
	exitFinding    = 1
	exitCannotTell = 2
)

// exitStatus is returned by a command that has already printed its result.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	root, interrupts := newRootCommand(), []os.Signal{os.Interrupt, syscall.SIGTERM}
	// A closed terminal ends every command but `run`, which takes SIGHUP as the signal to reload.
	if command, _, _ := root.Find(os.Args[1:]); command.Name() != "run" {
		interrupts = append(interrupts, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), interrupts...)
	status := execute(ctx, root)
	stop()
	os.Exit(status)
}

// execute runs a command, prints any error, and returns the exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if ctx.Err() != nil {
		// Libraries report a cancellation in many ways, and some read like an outage.
		err = errors.New("interrupted")
	}
	root.PrintErrln("blindspot:", humanize.Lines(err.Error()))
	return exitCannotTell
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "blindspot",
		Short: "Catch PostgreSQL row-level security that hides jobs from a queue worker",
		Long: `blindspot catches PostgreSQL row-level security that hides jobs from a queue worker,
says why, stores the events in NATS JetStream and sends alerts.

Exit status: 0 all is well; 1 a problem was found; 2 could not tell, bad usage or interrupted.`,
		Example: `  blindspot demo                        # watch two incidents on throwaway servers
  blindspot init "$ADMIN_URL" --apply   # find your queues, write blindspot.yaml and install
  blindspot check                       # can each worker get its jobs right now?
  blindspot run`,
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	g := newGlobals(root)
	add := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	add("Setting up", newDemoCommand(), newInitCommand(g), newInstallCommand(g), newUninstallCommand(g))
	add("Watching", newCheckCommand(g), newAuditCommand(g), newRunCommand(g), newStatusCommand(g), newSilenceCommand(g), newDrillCommand(g))
	add("Reviewing incidents", newReplayCommand(g), newIncidentsCommand(g), newPostmortemCommand(g))
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
