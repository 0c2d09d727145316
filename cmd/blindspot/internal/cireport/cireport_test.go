package cireport

import (
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/locate"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

var (
	loss = finding.Finding{
		Severity: finding.Critical, Subject: "public.jobs", Before: "all rows", After: "some rows",
		Cause: event.Cause{Code: event.PolicyFilter, Summary: "Policy own hides 100% of jobs.", Fixes: []event.Fix{
			{Summary: "Undo it.", SQL: "ALTER POLICY own ON jobs\nUSING (a = ANY ('{1}'::int[]));"},
		}},
		Differences: []event.Difference{{Summary: "Policy own was changed"}},
		Objects:     []finding.Object{{Kind: event.KindPolicy, Name: "own", Table: "jobs"}},
	}
	note = finding.Finding{Severity: finding.Info, Subject: "mail", Cause: event.Cause{Code: event.NoPolicy, Summary: "It has no policy."}}
)

func migrations(t *testing.T) locate.Migrations {
	t.Chdir(t.TempDir())
	if err := os.Mkdir("db", 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join("db", "1 a,b.sql"), []byte("\nalter policy own on jobs"), 0o600); err != nil {
		t.Fatal(err)
	}
	m, err := locate.Read("db")
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func render(t interface{ Fatal(...any) }, format string, m locate.Migrations, findings ...finding.Finding) string {
	var out strings.Builder
	if err := Write(&out, format, findings, m); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestGitHub(t *testing.T) {
	want := "::error file=db/1 a%2Cb.sql,line=2,title=policy_filter on public.jobs::Policy own hides 100%25 of jobs.%0ABefore: all rows%0ANow: some rows" +
		"%0AChange: Policy own was changed%0AFix: Undo it.%0AALTER POLICY own ON jobs%0AUSING (a = ANY ('{1}'::int[]));\n" +
		"::notice title=no_policy on mail::It has no policy.\nblindspot audit: 1 critical finding and 1 note.\n"
	if got := render(t, "github", migrations(t), note, loss); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

type sarifLog struct {
	Runs []struct {
		Results []struct {
			Level     string
			Message   struct{ Text string }
			Locations []struct {
				PhysicalLocation struct {
					ArtifactLocation struct{ URI string }
					Region           struct{ StartLine int }
				}
			}
			Properties struct{ Fixes []event.Fix }
		}
	}
}

// test/migrations holds SARIF against its schema.
func TestSARIF(t *testing.T) {
	var log sarifLog
	if err := json.Unmarshal([]byte(render(t, "sarif", migrations(t), note, loss)), &log); err != nil {
		t.Fatal(err)
	}
	first, second := log.Runs[0].Results[0], log.Runs[0].Results[1]
	at := first.Locations[0].PhysicalLocation
	if first.Level != "error" || at.ArtifactLocation.URI != "db/1%20a,b.sql" || at.Region.StartLine != 2 || !slices.Equal(first.Properties.Fixes, loss.Fixes) {
		t.Errorf("the loss is %+v", first)
	}
	if second.Level != "note" || second.Locations[0].PhysicalLocation.ArtifactLocation.URI != "db" {
		t.Errorf("the note is %+v", second)
	}
}

func TestMarkdownFitsAComment(t *testing.T) {
	got := render(t, "markdown", migrations(t), append(slices.Repeat([]finding.Finding{note}, 5000), loss)...)
	for _, want := range []string{"1 critical finding and 5,000 notes\n\n### critical: public.jobs", "**In:** db/1 a,b.sql:2", "```sql\n" + loss.Fixes[0].SQL, "Left out for length: "} {
		if !strings.Contains(got, want) {
			t.Errorf("it lacks %q", want)
		}
	}
	if len(got) > 65_536 {
		t.Errorf("it has %d bytes", len(got))
	}
}

func TestNoFindings(t *testing.T) {
	for format, want := range map[string]string{"github": "no findings", "markdown": "no findings", "sarif": `"results": []`} {
		if got := render(t, format, locate.Migrations{}); !strings.Contains(got, want) {
			t.Errorf("%s: %s", format, got)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	pieces := []string{"\n", "\r", "::error::", "%0A", ",", "[a](http://b)", "<b>", "@all", "`", "```", `\`, "{0}", "\x1b[2J", "/close", "# ", " ", "a"}
	command := regexp.MustCompile(`^::error title=([^:,\r\n]*)::([^\r\n]*)\n[^:]*: 1 critical finding\.\n$`)
	inert := regexp.MustCompile("\\\\.|`[^`]+`") // an escape or a code span
	rapid.Check(t, func(r *rapid.T) {
		name := "x" + strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(r, "name"), "")
		f := finding.Finding{Severity: finding.Critical, Subject: name, Before: name, Cause: event.Cause{Code: event.NoPolicy, Summary: name}}
		want := humanize.Line(name) + "\nBefore: " + humanize.Line(name)

		parts := command.FindStringSubmatch(render(r, "github", locate.Migrations{}, f))
		if parts == nil {
			r.Fatal("the output is not one command")
		}
		if got, _ := url.PathUnescape(parts[2]); got != want {
			r.Fatalf("GitHub shows %q", got)
		}

		var log sarifLog
		if err := json.Unmarshal([]byte(render(r, "sarif", locate.Migrations{}, f)), &log); err != nil {
			r.Fatal(err)
		}
		text := log.Runs[0].Results[0].Message.Text
		if bare := regexp.MustCompile(`\\.|\{\{|\}\}`).ReplaceAllString(text, ""); strings.ContainsAny(bare, "[]{}\x1b") {
			r.Fatalf("SARIF has %q", text)
		}

		markdown := render(r, "markdown", locate.Migrations{}, f)
		bare := strings.ReplaceAll(inert.ReplaceAllString(markdown, ""), "@&#8288;", "")
		if strings.Count(markdown, "\n") != 7 || strings.ContainsAny(bare, "<[@`\x1b\r") {
			r.Fatalf("Markdown has %s", markdown)
		}
	})
}
