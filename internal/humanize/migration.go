package humanize

import (
	"strings"

	"github.com/blindspot-pg/blindspot/event"
)

// WithMigration adds to a change's summary the migration that goes with it, if there is one.
func WithMigration(summary string, m event.Migration) string {
	if m.Name == "" {
		return summary
	}
	link, what := "around", "migration"
	if m.Exact {
		link = "by"
	}
	if m.Target {
		what = "the migration to version"
	}
	text := strings.TrimSuffix(summary, ".")
	return text + " (" + link + " " + what + " " + m.Name + ")" + summary[len(text):]
}
