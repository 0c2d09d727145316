package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/cireport"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/locate"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/report"
	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/finding"
)

// auditRun is one run of `audit`.
type auditRun struct {
	cmd                                 *cobra.Command
	asJSON                              bool
	against, format, migrations, failOn string

	earlier *detector.EarlierAudit
	text    report.Audits
	result  outcome
	// reported are the findings for the formats that are written all at once.
	reported []finding.Finding
}

var auditFormats = append([]string{"text", "json"}, cireport.Formats...)

func newAuditCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Find the rules and migrations that can lock a worker out",
		Long: `For each queue, say whether row-level security applies to the worker and why, which
policies apply to each command, and what can lock the worker out. Given a worker and no
queue, cover every table and view that the worker was granted. It needs no rows and
nothing installed.

With --against, fail if the worker may have lost any row since an earlier audit --json.

Exit status: 0 nothing fails; 1 a worker is locked out, or may have lost rows; 2 could not tell.`,
		Example: `  blindspot audit
  blindspot audit --database "$DATABASE_URL" --worker-role worker
  blindspot audit --json > before.json
  blindspot audit --against before.json --migrations db/ --format github`,
		Args: cobra.NoArgs,
	}
	run := auditRun{cmd: cmd}
	flags := cmd.Flags()
	flags.StringVar(&run.against, "against", "", "fail if the worker may have lost rows since the audit in `FILE`")
	flags.StringVar(&run.format, "format", "", "the output's `FORMAT`: "+strings.Join(auditFormats, ", ")+" (default text)")
	flags.BoolVar(&run.asJSON, "json", false, "the same as --format json: a line for each queue or table")
	flags.StringVar(&run.migrations, "migrations", "", "point each finding at its file and line in `DIR`")
	flags.StringVar(&run.failOn, "fail-on", "", "the mildest `SEVERITY` that fails: critical or warning (default critical; with --against, only a loss)")
	load := addQueueFlags(cmd, g)
	completeFlag(cmd, "format", oneOf(auditFormats...))
	completeFlag(cmd, "fail-on", oneOf("critical", "warning"))

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := run.readFlags(); err != nil {
			return err
		}
		cfg, err := load()
		if err != nil {
			return err
		}
		if len(cfg.Queues) == 1 && cfg.Queues[0].Table == "" {
			err = run.auditRole(cfg)
		} else {
			err = run.auditQueues(cfg)
		}
		// An empty report would say that all is well.
		if err == nil && slices.Contains(cireport.Formats, run.format) && len(run.result.errors) == 0 {
			err = cireport.Write(cmd.OutOrStdout(), run.format, run.reported, run.text.Migrations)
		}
		if err != nil {
			return err
		}
		return run.result.finish(cmd)
	}
	return cmd
}

func (r *auditRun) readFlags() (err error) {
	switch {
	case r.format != "" && !slices.Contains(auditFormats, r.format):
		return fmt.Errorf("--format: %q is not one of %s", r.format, strings.Join(auditFormats, ", "))
	case r.asJSON && cmp.Or(r.format, "json") != "json":
		return errors.New("give either --json or --format, not both")
	case r.cmd.Flags().Changed("fail-on") && r.failOn != string(finding.Critical) && r.failOn != string(finding.Warning):
		return fmt.Errorf("--fail-on: %q is neither critical nor warning", r.failOn)
	case r.cmd.Flags().Changed("against") && r.against == "":
		return errors.New("--against: the file's name is empty; name a file that `blindspot audit --json` wrote")
	case r.against == "":
		r.failOn = cmp.Or(r.failOn, string(finding.Critical))
	default:
		if r.earlier, err = detector.ReadEarlierAudit(r.against); err != nil {
			return err
		}
	}
	if r.asJSON {
		r.format = "json"
	}
	r.format = cmp.Or(r.format, "text")
	r.text = report.Audits{Out: r.cmd.OutOrStdout(), Colour: colourOf(r.cmd)}
	r.text.Migrations, err = locate.Read(r.migrations)
	return err
}

// judge notes some findings, which start with the losses, and returns those of the rest that fail the audit.
func (r *auditRun) judge(findings, losses []finding.Finding) (failing []finding.Finding) {
	for _, f := range findings[len(losses):] {
		if f.Severity.Rank() <= finding.Severity(r.failOn).Rank() {
			failing = append(failing, f)
		}
	}
	r.result.finding = r.result.finding || len(losses)+len(failing) > 0
	if r.earlier != nil {
		findings = slices.Concat(losses, failing)
	}
	r.reported = append(r.reported, findings...)
	return failing
}

func (r *auditRun) auditQueues(cfg *config.Config) error {
	audits, err := detector.AuditQueues(r.cmd.Context(), cfg, detector.AuditOptions{Record: r.format == "json", Against: r.earlier})
	if err != nil {
		return err
	}
	for _, audit := range audits {
		if audit.Err != nil {
			r.result.addError(audit.Err)
			continue
		}
		switch failing := r.judge(audit.Report.Findings, audit.Report.Losses); {
		case r.format == "json":
			err = printJSON(r.cmd, audit.Report)
		case r.format != "text":
		case r.earlier != nil:
			err = r.text.Losses(audit.Report.Queue, r.against, audit.Report.Losses, failing)
		default:
			err = r.text.Queue(&audit.Report.Report)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *auditRun) auditRole(cfg *config.Config) error {
	role, err := detector.AuditRole(r.cmd.Context(), cfg, r.earlier)
	if err != nil {
		return err
	}
	losses, failing := slices.Clone(role.Losses), r.judge(role.Findings, role.Losses)
	lines := []any{role}
	for _, table := range role.Tables {
		losses, failing, lines = append(losses, table.Losses...), append(failing, r.judge(table.Findings, table.Losses)...), append(lines, table)
	}
	switch {
	case r.format == "json":
		for _, line := range lines {
			if err := printJSON(r.cmd, line); err != nil {
				return err
			}
		}
		return nil
	case r.format != "text":
		return nil
	case r.earlier != nil:
		return r.text.Losses(role.Role, r.against, losses, failing)
	default:
		return r.text.Role(role)
	}
}
