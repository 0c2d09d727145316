package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/postmortem"
)

func newPostmortemCommand(g *globals) *cobra.Command {
	var from sourceFlag
	var format string
	cmd := &cobra.Command{
		Use:   "postmortem [INCIDENT]",
		Short: "Write the report on an incident",
		Long: `Write the report on one incident to standard output: summary, impact, time to detect
and to recover, the change that caused it, the timeline, and what fixed it.

Without INCIDENT it takes the one that opened last, and a drill only if there is no other.
"blindspot incidents" lists them.`,
		Example: `  blindspot postmortem
  blindspot postmortem 20270102-030405-k3x9 --format html > postmortem.html
  blindspot postmortem --file january.jsonl`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, _ []string) error {
			write := map[string]func(io.Writer, *history.IncidentEvents) error{"md": postmortem.WriteMarkdown, "html": postmortem.WriteHTML}[format]
			if write == nil {
				return fmt.Errorf("--format %q: choose md or html", format)
			}
			source, closeSource, err := from.open(cmd, g)
			if err != nil {
				return err
			}
			defer closeSource()
			showProgress(cmd, source, nil)
			incident, err := history.ReadIncident(cmd.Context(), source, cmd.Flags().Arg(0))
			if err != nil {
				return err
			}
			return write(cmd.OutOrStdout(), incident)
		},
	}
	from.add(cmd)
	cmd.Flags().StringVar(&format, "format", "md", "`FORMAT` of the report: md, or html for one self-contained page")
	completeFlag(cmd, "format", oneOf("md", "html"))
	return cmd
}
