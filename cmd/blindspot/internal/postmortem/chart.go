package postmortem

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// The plot's edges within the SVG's view box.
const (
	plotLeft, plotRight = 64.0, 848.0
	plotTop, plotBottom = 40.0, 236.0
	markerWidth         = 22.0
)

// chart is the geometry of pending and hidden jobs over time.
type chart struct {
	Left, Right, Top, Bottom, Height float64

	Counts, Times   []label
	Pending, Hidden series
	Changes         []marker
	Gaps            []span

	from, to time.Time
	most     float64
}

type label struct {
	At   float64
	Text string
}

type marker struct {
	X, Badge float64 // the badge moves right where it would overlap another
	Number   int
	Text     string
	Earlier  bool // it came before the chart's first moment
}

type span struct{ X, Width float64 }

// series is a step line: a count holds until the next event, and the line
// breaks where the count is not known.
type series struct {
	Line, Area string
	Points     []point
}

type point struct {
	X, Y float64
	Text string
}

// Chart lays the incident out, or returns nil if no count is known.
func (r *report) Chart() *chart {
	if r.PeakPending == nil {
		return nil
	}
	c := &chart{Left: plotLeft, Right: plotRight, Top: plotTop, Bottom: plotBottom, Height: plotBottom - plotTop}
	// A change long before the incident must not squeeze it into a sliver.
	begin := r.states[0].Time.Add(-r.waited)
	length := max(r.LastEventAt.Sub(begin), time.Second)
	c.from = begin.Add(-min(max(begin.Sub(r.Records[0].Time), 0), length/3) - length/25)
	c.to = begin.Add(length + length/25)
	for _, s := range r.states {
		for _, count := range []*int64{s.State.Pending, s.State.Hidden} {
			if count != nil {
				c.most = max(c.most, float64(*count))
			}
		}
		if gap := s.State.Gap; gap != nil {
			c.Gaps = append(c.Gaps, span{c.x(gap.From), tenths(c.x(gap.To) - c.x(gap.From))})
		}
	}
	c.scaleCounts()
	c.scaleTime()
	c.Pending = c.trace(r, "pending", func(s *event.State) *int64 { return s.Pending })
	c.Hidden = c.trace(r, "hidden", func(s *event.State) *int64 { return s.Hidden })
	c.mark(r.Timeline)
	return c
}

func tenths(v float64) float64 { return math.Round(v*10) / 10 }

func (c *chart) x(t time.Time) float64 {
	share := float64(t.Sub(c.from)) / float64(c.to.Sub(c.from))
	return tenths(plotLeft + min(max(share, 0), 1)*(plotRight-plotLeft))
}

func (c *chart) y(count int64) float64 {
	return tenths(plotBottom - float64(count)/c.most*(plotBottom-plotTop))
}

func (c *chart) scaleCounts() {
	step := 1.0
	for i := 0; c.most/step > 5; i++ {
		step *= []float64{2, 2.5, 2}[i%3] // 1, 2, 5, 10, ...
	}
	c.most = max(math.Ceil(c.most/step), 1) * step
	for count := 0.0; count <= c.most; count += step {
		c.Counts = append(c.Counts, label{c.y(int64(count)), humanize.Number(int64(count))})
	}
}

var timeSteps = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 6 * time.Hour, 12 * time.Hour, 24 * time.Hour,
}

func (c *chart) scaleTime() {
	step := timeSteps[0]
	for i := 1; c.to.Sub(c.from)/step > 7; i++ {
		if i < len(timeSteps) {
			step = timeSteps[i]
		} else {
			step *= 2
		}
	}
	layout := "Jan 2"
	switch {
	case step < time.Minute:
		layout = time.TimeOnly
	case step < 6*time.Hour:
		layout = "15:04"
	case step < 24*time.Hour:
		layout = "Jan 2 15:04"
	}
	for t := c.from.Truncate(step).Add(step); t.Before(c.to); t = t.Add(step) {
		c.Times = append(c.Times, label{c.x(t), t.UTC().Format(layout)})
	}
}

func (c *chart) trace(r *report, name string, count func(*event.State) *int64) series {
	var line, area strings.Builder
	var points []point
	drawing := false
	stepTo := func(x, y float64) {
		if drawing {
			fmt.Fprintf(&line, "H%gV%g", x, y)
			fmt.Fprintf(&area, "H%gV%g", x, y)
		} else {
			fmt.Fprintf(&line, "M%g %g", x, y)
			fmt.Fprintf(&area, "M%g %gV%g", x, plotBottom, y)
		}
		drawing = true
	}
	breakOff := func(x float64) {
		if drawing {
			fmt.Fprintf(&line, "H%g", x)
			fmt.Fprintf(&area, "H%gV%gZ", x, plotBottom)
		}
		drawing = false
	}
	for _, s := range r.states {
		if s.State.Gap != nil {
			breakOff(c.x(s.State.Gap.From))
		}
		n := count(s.State)
		if n == nil || s.State.Removed {
			breakOff(c.x(s.Time))
			continue
		}
		if name == "hidden" && s.State.Phase == event.Resolved {
			stepTo(c.x(r.EndedAt), c.y(0)) // none has been hidden since health began
		}
		at := point{c.x(s.Time), c.y(*n), fmt.Sprintf("%s %s at %s", humanize.Number(*n), name, stamp(s.Time))}
		stepTo(at.X, at.Y)
		if len(points) == 0 || at.X-points[len(points)-1].X > 8 {
			points = append(points, at)
		}
	}
	breakOff(c.x(r.LastEventAt))
	return series{line.String(), area.String(), points}
}

func (c *chart) mark(rows []row) {
	free := 0.0
	for _, r := range rows {
		if r.Change == 0 {
			continue
		}
		x := c.x(r.Time)
		badge := min(max(x, free), plotRight)
		c.Changes = append(c.Changes, marker{x, badge, r.Change, stamp(r.Time) + ": " + r.Text, r.Time.Before(c.from)})
		free = badge + markerWidth
	}
}
