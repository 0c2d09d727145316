package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
)

func newIncidentsCommand(g *globals) *cobra.Command {
	var from sourceFlag
	var selection filterFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "incidents",
		Short: "List the stored incidents",
		Long: `List the incidents among the stored events, oldest first, each with the worst state
that it reached. --since and --until select those that were open at any time between them.`,
		Example: `  blindspot incidents --since 30d
  blindspot incidents --queue jobs --json
  blindspot incidents --file january.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := selection.filter()
			if err != nil {
				return err
			}
			source, closeSource, err := from.open(cmd, g, filter.Queues...)
			if err != nil {
				return err
			}
			defer closeSource()
			showProgress(cmd, source, nil)
			incidents, err := history.Incidents(cmd.Context(), source, filter)
			if err != nil {
				return err
			}
			if id := selection.incident; id != "" {
				incidents = slices.DeleteFunc(incidents, func(i *history.Incident) bool { return i.ID != id })
			}
			if len(incidents) == 0 {
				remark(cmd, "no stored incident matches")
				return nil
			}
			if !asJSON {
				return history.WriteIncidents(cmd.OutOrStdout(), incidents, colourOf(cmd))
			}
			for _, incident := range incidents {
				if err := printJSON(cmd, incident); err != nil {
					return err
				}
			}
			return nil
		},
	}
	from.add(cmd)
	selection.add(cmd, g)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each incident as JSON on a line")
	return cmd
}
