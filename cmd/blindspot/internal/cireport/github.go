package cireport

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/locate"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

var (
	githubLevels = map[finding.Severity]string{finding.Critical: "error", finding.Warning: "warning", finding.Info: "notice"}
	// A line break would let a name begin a workflow command of its own.
	githubMessage  = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	githubProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

// writeGitHub prints a workflow command for each finding, which GitHub Actions shows as an annotation.
func writeGitHub(out *bytes.Buffer, findings []finding.Finding, migrations locate.Migrations) {
	for _, f := range findings {
		fmt.Fprintf(out, "::%s ", githubLevels[f.Severity])
		if at, found := migrations.Find(f); found {
			fmt.Fprintf(out, "file=%s,line=%d,", githubProperty.Replace(humanize.Lines(at.Path)), at.Line)
		}
		title := humanize.Line(fmt.Sprintf("%s on %s", f.Code, f.Subject))
		fmt.Fprintf(out, "title=%s::%s\n", githubProperty.Replace(title), githubMessage.Replace(plainText(f, true)))
	}
	fmt.Fprintf(out, "blindspot audit: %s.\n", tally(findings))
}
