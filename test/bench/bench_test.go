package main

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

func TestMedianAndP99(t *testing.T) {
	descending := func(n int) (s samples) {
		for i := range n {
			s = append(s, float64(n-i))
		}
		return s
	}
	for _, c := range []struct {
		n           int
		median, p99 float64
	}{{1, 1, 1}, {2, 1.5, 2}, {5, 3, 5}, {99, 50, 99}, {100, 50.5, 99}, {101, 51, 100}, {1000, 500.5, 990}} {
		if s := descending(c.n); s.median() != c.median || s.p99() != c.p99 {
			t.Errorf("1 to %d: median %v and p99 %v, want %v and %v", c.n, s.median(), s.p99(), c.median, c.p99)
		}
	}
}

func TestP99IsTheLeastSampleThatCovers99Percent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := samples(rapid.SliceOfN(rapid.Float64Range(0, 1e6), 1, 400).Draw(t, "samples"))
		p99, below, within := s.p99(), 0, 0
		for _, value := range s {
			if value < p99 {
				below++
			}
			if value <= p99 {
				within++
			}
		}
		if 100*within < 99*len(s) || 100*below >= 99*len(s) {
			t.Fatalf("of %d samples, %d are below %v and %d within it", len(s), below, p99, within)
		}
	})
}

func TestAlternateReversesEachRoundAndKeepsSamplesApart(t *testing.T) {
	turn := 0.0
	next := func() (samples, error) { turn++; return samples{turn}, nil }
	all, err := alternate(3, next, next, next)
	if want := []samples{{1, 6, 7}, {2, 5, 8}, {3, 4, 9}}; err != nil || !slices.EqualFunc(all, want, slices.Equal) {
		t.Errorf("got %v, %v; want %v", all, err, want)
	}
	broken := errors.New("broken")
	if _, err := alternate(3, next, func() (samples, error) { return nil, broken }); !errors.Is(err, broken) {
		t.Errorf("got %v, want the contender's error", err)
	}
}

func TestVerdicts(t *testing.T) {
	l := &lab{report: &report{scenario: "s"}}
	l.atMost("at the limit", plainly(45, mib), 45)
	l.atMost("over it by less than is shown", plainly(45.01, mib), 45)
	l.atLeast("an outlier does not move a ratio", ratio(samples{9600, 10, 9700}, samples{10_000}, perSecond), 0.95)
	l.fasterThanBaseline("too slow", samples{7}, samples{21}, 4)
	l.fasterThanBaseline("no baseline", samples{7}, nil, 4)
	want := `| s | at the limit | 45 MiB | ≤ 45 MiB | met |
| s | over it by less than is shown | 45 MiB | ≤ 45 MiB | **not met** |
| s | an outlier does not move a ratio | 0.96x (9,600/s against 10,000/s) | ≥ 0.95x | met |
| s | too slow | 3x (21 ms against 7 ms) | ≥ 4x | **not met** |
| s | no baseline |  | ≥ 4x | not measured |
`
	if got := l.markdown(); !strings.Contains(got, want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
