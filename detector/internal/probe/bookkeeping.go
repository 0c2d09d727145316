package probe

import (
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
)

// bookkeepingName matches the columns in which workers commonly record who has a job and how it is going.
var bookkeepingName = regexp.MustCompile(`(?i)attempt|retr(y|ies)|(^|_)(tries|lock)|count$|lease|claim|worker|runner|processor|heartbeat|` +
	`progress|error|result|status|state$|version$|(updated|modified|processed|taken|reserved)_?by`)

// likelyWritten returns the columns that a claim may well set, where the config gives no writes.
// A check on one of them says nothing when it fails on the job as it stands.
func (pl *plan) likelyWritten(pending string) []rules.Column {
	inPending := pl.columnsIn(tokenize(pending))
	return slices.DeleteFunc(slices.Clone(pl.Base().Columns), func(column rules.Column) bool {
		return !slices.Contains(inPending, column) && !bookkeepingName.MatchString(column.Raw) && !strings.HasPrefix(column.TypeName, "timestamp")
	})
}

// readsStatus reports whether a condition reads a column by which the claim takes a job out of
// `pending`. One that only narrows the queue, such as its tenant, does not count.
func (pl *plan) readsStatus(condition, pending string) bool {
	inPending := pl.columnsIn(tokenize(pending))
	return slices.ContainsFunc(pl.columnsIn(tokenize(condition)), func(column rules.Column) bool {
		return slices.Contains(inPending, column) && bookkeepingName.MatchString(column.Raw)
	})
}
