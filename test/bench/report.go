package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// samples are repeated measurements of one thing.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// p99 goes by nearest rank: of fewer than 100 samples it is the largest.
func (s samples) p99() float64 {
	return slices.Sorted(slices.Values(s))[(len(s)*99+99)/100-1]
}

// unit follows a number.
type unit string

const (
	ms        unit = " ms"
	mib       unit = " MiB"
	ofCore    unit = "% of a core"
	times     unit = "x"
	perSecond unit = "/s"
	bare      unit = ""
)

// of shows three significant digits, and all of the whole part.
func (u unit) of(value float64) string {
	if value >= 999.5 {
		return humanize.Number(int64(math.Round(value))) + string(u)
	}
	return fmt.Sprintf("%.3g%s", value, u)
}

// figure is a measurement, and what it rests on.
type figure struct {
	value  float64
	unit   unit
	detail string
}

func (f figure) String() string {
	if f.detail == "" {
		return f.unit.of(f.value)
	}
	return f.unit.of(f.value) + " (" + f.detail + ")"
}

func plainly(value float64, u unit) figure { return figure{value: value, unit: u} }

func median(s samples, u unit) figure {
	return figure{s.median(), u, fmt.Sprintf("median of %d", len(s))}
}

func p99(s samples) figure {
	rank := "p99"
	if len(s) < 100 {
		rank = "slowest"
	}
	return figure{s.p99(), ms, fmt.Sprintf("%s of %d; median %s", rank, len(s), ms.of(s.median()))}
}

// ratio divides the medians of two sets of samples.
func ratio(a, b samples, u unit) figure {
	return figure{a.median() / b.median(), times, u.of(a.median()) + " against " + u.of(b.median())}
}

const (
	met         = "met"
	notMet      = "**not met**"
	notMeasured = "not measured"
)

// report collects the table, and the notes on method that go beneath it.
type report struct {
	scenario string
	rows     []string
	notes    []string
}

func (r *report) add(what, figure, target, verdict string) {
	row := "| " + strings.Join([]string{r.scenario, what, figure, target, verdict}, " | ") + " |"
	r.rows = append(r.rows, row)
	progress("%s", row)
}

func (r *report) atMost(what string, f figure, limit float64) {
	r.add(what, f.String(), "≤ "+f.unit.of(limit), verdict(f.value <= limit))
}

func (r *report) atLeast(what string, f figure, limit float64) {
	r.add(what, f.String(), "≥ "+f.unit.of(limit), verdict(f.value >= limit))
}

// show adds a figure that has no target.
func (r *report) show(what string, f figure) { r.add(what, f.String(), "", "") }

func verdict(ok bool) string {
	if ok {
		return met
	}
	return notMet
}

func (r *report) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.notes, note) {
		r.notes = append(r.notes, note)
	}
}

func (r *report) markdown() string {
	return "| scenario | what | figure | target | |\n|---|---|---|---|---|\n" +
		strings.Join(r.rows, "\n") + "\n\n- " + strings.Join(r.notes, "\n- ") + "\n"
}

func count(n int, noun string) string { return humanize.Count(int64(n), noun) }
