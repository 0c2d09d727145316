package history

import (
	"errors"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
)

var errNotTime = errors.New("write a duration (90m, 7d), a date (2027-01-02), a UTC time (2027-01-02 03:04) or RFC 3339 (2027-01-02T03:04:05+01:00)")

// ParseTime reads a duration before now, a date or a time. A time without a zone
// is UTC, as timelines print it. It returns the first instant that the text names
// and the first instant after it, which for a date is a day later.
func ParseTime(text string, now time.Time) (first, next time.Time, err error) {
	text = strings.TrimSpace(text)
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day, day.AddDate(0, 0, 1), nil
	}
	stamp := strings.Replace(strings.TrimSuffix(strings.ToUpper(text), " UTC"), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if at, err := time.Parse(layout, stamp); err == nil {
			return at, at.Add(time.Nanosecond), nil
		}
	}
	ago, err := config.ParseDuration(strings.TrimPrefix(text, "-"))
	if err != nil {
		return first, next, errNotTime
	}
	at := now.Add(-ago)
	return at, at.Add(time.Nanosecond), nil
}
