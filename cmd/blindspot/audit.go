package main

import (
	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/report"
	"github.com/blindspot-pg/blindspot/detector"
)

func newAuditCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Find policies and roles that can lock a worker out",
		Long: `For each queue, say whether row-level security applies to the worker and why, which
policies apply to each command, and what can lock the worker out. It needs no jobs and
nothing installed, so it can run in CI after the migrations.

Exit status: 0 no certain lock-out; 1 a worker is certainly locked out; 2 could not tell.`,
		Example: `  blindspot audit
  blindspot audit --json | jq '.findings[] | select(.severity != "info")'
  blindspot audit --database "$DATABASE_URL" --preset river --worker-role worker`,
		Args: cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print each queue's audit as JSON on a line")
	load := addQueueFlags(cmd, g)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := load()
		if err != nil {
			return err
		}
		audits, err := detector.Audit(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		var result outcome
		for _, audit := range audits {
			switch {
			case audit.Err != nil:
				result.addError(audit.Err)
				continue
			case *asJSON:
				err = printJSON(cmd, audit.Report)
			default:
				err = report.Audit(cmd.OutOrStdout(), colourOf(cmd), audit.Report)
			}
			if err != nil {
				return err
			}
			result.finding = result.finding || audit.Report.LockedOut()
		}
		return result.finish(cmd)
	}
	return cmd
}
