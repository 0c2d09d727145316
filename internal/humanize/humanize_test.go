package humanize_test

import (
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

func TestWording(t *testing.T) {
	for _, c := range [][2]string{
		{humanize.Line("a\x1b[2J\r\nb\u202e"), `a\x1b[2J b\u202e`},
		{humanize.Lines("Büro\n\t状態\r\u009b"), "Büro\n\t状態" + `\r\u009b`},
		{humanize.Number(-123456), "-123,456"},
		{humanize.Count(1, "job") + ", " + humanize.Count(1200, "job"), "1 job, 1,200 jobs"},
		{humanize.Duration(250 * time.Millisecond), "250 ms"},
		{humanize.Duration(185 * time.Second), "3 min 5 s"},
		{humanize.Duration(48*time.Hour + time.Minute), "2 d"},
		{humanize.List([]string{"a", "b", "c"}), "a, b and c"},
		{humanize.ListFirst(2, []string{"a", "b"}), "a and b"},
		{humanize.ListFirst(2, []string{"a", "b", "c", "d"}), "a, b and 2 more"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
