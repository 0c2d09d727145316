package discover

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// guess is what is inferred of a queue. A library's has only tenants.
type guess struct {
	signs   string // why it looks like a queue; empty if the user named it
	pending string
	basis   string
	leftOut []string // columns on which the claim has a condition that pending lacks
	doubt   string   // why pending is only a suggestion
	deleted bool     // a job's row goes when it is done
	tenants tenants
}

// draft is a guess in the making.
type draft struct {
	*shape
	terms, columns []string
	basis          []string
	doubt          string
}

func (d *draft) add(c *column, term string) {
	if !slices.Contains(d.columns, c.Name) {
		d.terms, d.columns = append(d.terms, term), append(d.columns, c.Name)
	}
}

func (d *draft) doubts(why string) { d.doubt = cmp.Or(d.doubt, why) }

// guess goes by the worker's own claim if one was found, and else by the table's definition.
func (s *shape) guess() guess {
	if len(s.claims) > 0 {
		return s.guessFromClaims()
	}
	d := draft{shape: s}
	if status := s.status(); status != nil {
		d.byStatus(status)
	} else {
		d.byIndex()
	}
	fromEvidence := len(d.columns)
	if s.status() == nil {
		d.byMarks()
	}
	d.byTimes()
	if len(d.terms) == 0 {
		d.doubts("no column marks a job as taken or finished; if the worker deletes each job, every row is ready")
		d.terms = []string{"true"}
	}
	if named := d.columns[fromEvidence:]; len(named) > 0 {
		d.basis = append(d.basis, "the name of "+humanize.List(named))
	}
	g := guess{pending: strings.Join(d.terms, " and "), basis: strings.Join(d.basis, ", and "), doubt: d.doubt}
	g.deleted = !s.has(statusColumn, doneColumn) && fromEvidence == 0 && !s.isSchedule()
	return g
}

func (d *draft) byStatus(status *column) {
	st := d.states
	d.doubts(st.doubt)
	if len(st.ready) == 0 {
		d.add(status, status.Name+" = "+placeholder)
		return
	}
	d.add(status, in(status, st.ready))
	d.basis = append(d.basis, st.basis)
	if !jobStatus.MatchString(snake(status.Raw)) && len(d.all(statusColumn)) > 1 {
		d.doubts("more than one column looks like a status")
	}
	if st.complete && !slices.ContainsFunc(st.known, isRunning) {
		d.unheld()
	}
	for _, c := range d.marks(droppedColumn) {
		if setAside.MatchString(snake(c.Raw)) {
			d.add(c, notYet(c))
		}
	}
	// Something has to take a job that always fails out of the ready states.
	retriesFailed := slices.ContainsFunc(st.ready, stateIs(failedState))
	if staysReady := retriesFailed || st.complete && !st.any(failedState); !staysReady || st.any(deadState) {
		return
	}
	if !d.withinLimit() && retriesFailed {
		d.doubts("failed jobs seem to be retried, and nothing shows when the worker gives one up")
	}
}

// setAside matches the marks that leave a job's status as it was.
var setAside = oneOf(`(is_)?(deleted|archived|paused|disabled).*`)

// byIndex takes the marks that a partial index wants unset, whatever their names.
func (d *draft) byIndex() {
	var best []term
	for _, terms := range d.indexTerms() {
		terms = slices.DeleteFunc(terms, func(t term) bool {
			return !t.unset || !slices.Contains([]purpose{doneColumn, heldColumn, droppedColumn, unknownColumn}, d.purpose(t.column)) ||
				d.purpose(t.column) == unknownColumn && !strings.ContainsAny(t.column.Category, "BD")
		})
		if len(terms) > len(best) {
			best = terms
		}
	}
	for _, t := range best {
		d.add(t.column, t.sql)
	}
	if len(best) > 0 {
		d.basis = append(d.basis, "a partial index")
	}
}

// byMarks handles a table without a status, whose flags and times say what became of a job.
func (d *draft) byMarks() {
	// An index on the lock alone does not replace the marks of a finished job.
	indexed := slices.ContainsFunc(d.all(doneColumn, unknownColumn), func(c *column) bool { return slices.Contains(d.columns, c.Name) })
	if !indexed {
		for _, c := range d.marks(doneColumn) {
			d.add(c, notYet(c))
		}
	}
	finishes := indexed || len(d.marks(doneColumn)) > 0
	d.unheld()
	dropped := d.marks(droppedColumn)
	// Beside a mark for dead letters or a time for the retry, failed_at is only the latest failure.
	if d.retriesLater() || slices.ContainsFunc(dropped, func(c *column) bool { return strings.Contains(snake(c.Raw), "dead") }) {
		dropped = slices.DeleteFunc(dropped, func(c *column) bool { return snake(c.Raw) == "failed_at" && !slices.Contains(d.columns, c.Name) })
	}
	for _, c := range dropped {
		d.add(c, notYet(c))
	}
	givesUp := slices.ContainsFunc(dropped, func(c *column) bool { return !setAside.MatchString(snake(c.Raw)) })
	if !givesUp && !d.withinLimit() && d.has(attemptsColumn) && !d.isSchedule() {
		d.doubts("the worker may stop at some value of " + d.all(attemptsColumn)[0].Name + ", and leave the job in the table")
	}
	for _, c := range d.all(expiryColumn) {
		d.doubts("the worker may want the rows whose " + c.Name + " has passed, or only the others")
		if now, _ := d.now(c); !d.has(dueColumn, payloadColumn) {
			d.add(c, c.Name+" <= "+now)
		}
	}
	if finishes || d.isSchedule() {
		return
	}
	// Finished jobs are taken to be deleted only if no column could be marking them.
	for _, c := range d.all(unknownColumn, doneColumn, heldColumn) {
		if !slices.Contains(d.columns, c.Name) && (strings.ContainsAny(c.Category, "BE") || c.Category == "D" && !c.NotNull || c.NotNull && d.purpose(c) == heldColumn) {
			d.doubts(c.Name + " may mark the jobs that are taken or finished")
		}
	}
}

// unheld adds that no worker has the job, unless a lease says so.
func (d *draft) unheld() {
	if held := d.marks(heldColumn); len(held) > 0 && !d.has(leaseColumn) &&
		!slices.ContainsFunc(held, func(c *column) bool { return slices.Contains(d.columns, c.Name) }) {
		flag := max(0, slices.IndexFunc(held, func(c *column) bool { return c.Category == "B" }))
		d.add(held[flag], notYet(held[flag]))
	}
}

// withinLimit adds that the job has attempts left, if the table has the limit.
func (d *draft) withinLimit() bool {
	attempts, limits := d.all(attemptsColumn), d.all(limitColumn)
	if len(attempts) != 1 || len(limits) != 1 || countsDown.MatchString(snake(attempts[0].Raw)) {
		return false
	}
	term := attempts[0].Name + " < " + limits[0].Name
	if !attempts[0].NotNull || !limits[0].NotNull {
		term = "(" + term + ") is not false"
	}
	d.add(attempts[0], term)
	return true
}

var (
	countsDown = oneOf(`.*(left|remaining).*`)
	nextRun    = oneOf(`next_(run|execution|fire|poll|check|sync).*`)
)

// isSchedule reports whether a row stays, and is work again whenever its time comes.
func (s *shape) isSchedule() bool {
	return s.has(enabledColumn, cronColumn) && slices.ContainsFunc(s.all(dueColumn), func(c *column) bool { return nextRun.MatchString(snake(c.Raw)) })
}

func (d *draft) byTimes() {
	for _, c := range d.all(enabledColumn) {
		d.add(c, c.Name)
	}
	for _, c := range slices.Concat(d.all(dueColumn), d.all(leaseColumn)) {
		now, doubt := d.now(c)
		d.doubts(doubt)
		term := c.Name + " <= " + now
		// A schedule without a next run is over, but a job without a due time is due.
		if !c.NotNull && (!d.isSchedule() || !nextRun.MatchString(snake(c.Raw))) {
			term = "(" + c.Name + " is null or " + term + ")"
		}
		d.add(c, term)
	}
}
