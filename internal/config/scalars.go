package config

import (
	"errors"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

const curlyQuotes = "“”„‘’‚"

// expandedAs returns a single value with its variables filled in, or "" if it is not set.
func (v value) expandedAs(kind syntax) string {
	if !v.set() {
		return ""
	}
	if !v.is(yaml.ScalarNode) {
		v.failf("must be a single value, not a list or a block; if it is text that starts with [ or {, put it in single quotes")
		return ""
	}
	if v.reader.file == "" {
		return v.node.Value // it is a flag, which the shell has already expanded
	}
	written := restoreBraces.Replace(v.node.Value)
	if v.node.Style == 0 && strings.IndexAny(written, curlyQuotes) == 0 {
		v.failf(`starts with a curly quote; use a straight one, ' or "`)
	}
	if v.skipped() {
		return written // not empty, so that the key still counts as given
	}
	text, err := expand(written, kind)
	v.check(err)
	return text
}

// skipped reports whether v lacks a variable that the command can do without.
func (v value) skipped() bool {
	if v.needed() || !v.is(yaml.ScalarNode) {
		return false
	}
	return slices.ContainsFunc(reference.FindAllStringSubmatch(restoreBraces.Replace(v.node.Value), -1), func(match []string) bool {
		_, err := variable(match[1])
		return match[1] != "" && err != nil
	})
}

func (v value) text() string { return strings.TrimSpace(v.expandedAs(plainSyntax)) }

// matching returns the text, which must match shape, or fallback if it is not set.
func (v value) matching(shape *regexp.Regexp, fallback, problem string) string {
	if !v.set() {
		return fallback
	}
	text := v.text()
	if !shape.MatchString(text) {
		v.failf("%s", problem)
	}
	return text
}

// word is one item of a list of names.
type word struct {
	value
	text string
}

var listItem = regexp.MustCompile(`(?:"[^"]*"|[^,])+`)

// words reads a list that is written either as `[a, b]` or as `a, b`.
func (v value) words() []word {
	var words []word
	for _, item := range v.list() {
		for _, text := range listItem.FindAllString(item.text(), -1) {
			words = append(words, word{value: item, text: strings.TrimSpace(text)})
		}
	}
	return words
}

func (v value) boolean(fallback bool) bool {
	if !v.set() {
		return fallback
	}
	switch strings.ToLower(v.text()) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		v.failf("must be true or false")
	}
	return false
}

func (v value) integer(fallback, least, most int) int {
	if !v.set() {
		return fallback
	}
	n, err := strconv.Atoi(v.text())
	if err != nil || n < least || n > most {
		v.failf("must be a whole number from %d to %d", least, most)
	}
	return n
}

var (
	quantity = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(\pL+) *`)

	durationUnits = unitTable(map[string]float64{
		"us µs":                     float64(time.Microsecond),
		"ms":                        float64(time.Millisecond),
		"s sec secs second seconds": float64(time.Second),
		"m min mins minute minutes": float64(time.Minute),
		"h hr hrs hour hours":       float64(time.Hour),
		"d day days":                float64(day),
		"w week weeks":              float64(7 * day),
	})
	sizeUnits = unitTable(map[string]float64{
		"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib ki": 1 << 10, "mib mi": 1 << 20, "gib gi": 1 << 30, "tib ti": 1 << 40,
	})
)

func unitTable(spellings map[string]float64) map[string]float64 {
	units := map[string]float64{}
	for names, size := range spellings {
		for name := range strings.FieldsSeq(names) {
			units[name] = size
		}
	}
	return units
}

// sum adds up quantities such as "1h 30m".
func sum(text string, units map[string]float64) (total float64, ok bool) {
	text = strings.ToLower(text)
	for {
		parts := quantity.FindStringSubmatch(text)
		if parts == nil || units[parts[2]] == 0 {
			return 0, false
		}
		n, _ := strconv.ParseFloat(parts[1], 64) // too many digits give infinity, which is out of range
		total += n * units[parts[2]]
		text = text[len(parts[0]):]
		if text == "" {
			return math.Round(total), true
		}
	}
}

var errNotDuration = errors.New("not a duration; write a number with its unit, such as 250ms, 10s, 5m, 2h or 90d")

// ParseDuration reads a duration as the file and every flag take it: 90m, 1d12h, "2 weeks".
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	total, ok := sum(text, durationUnits)
	switch {
	case !ok && text != "0":
		return 0, errNotDuration
	case total >= math.MaxInt64:
		return 0, errors.New("the duration is too long")
	}
	return time.Duration(total), nil
}

func (v value) duration(fallback, least, most time.Duration) time.Duration {
	if !v.set() {
		return fallback
	}
	d, err := ParseDuration(v.text())
	switch {
	case errors.Is(err, errNotDuration):
		v.failf("is %v", err)
	case err != nil || d < least || d > most:
		v.failf("must be from %s to %s", humanize.Duration(least), humanize.Duration(most))
	}
	return d
}

func (v value) size(fallback int64) int64 {
	if !v.set() {
		return fallback
	}
	text := v.text()
	total, ok := sum(text, sizeUnits)
	if !ok {
		total, _ = sum(text+"b", map[string]float64{"b": 1})
	}
	if total < 1<<20 || total > 1<<50 {
		v.failf("must be a size from 1MiB to 1024TiB, such as 500MB or 1GiB")
	}
	return int64(total)
}

// filePath returns an absolute path. A relative one starts at the configuration file.
func (v value) filePath() string {
	path := v.text()
	if path == "" || v.skipped() {
		return ""
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		v.check(err)
		path = home + path[1:]
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(v.reader.file), path)
	}
	path, err := filepath.Abs(path)
	v.check(err)
	return path
}

func (v value) webURL() string {
	text := strings.TrimSpace(v.expandedAs(connectionSyntax))
	if text != "" && !isURL(text, "http", "https") {
		v.failf("must be a URL that starts with https:// or http://, with no spaces in it")
	}
	return text
}

func isURL(text string, schemes ...string) bool {
	u, err := url.Parse(text) // its error quotes the URL
	return err == nil && slices.Contains(schemes, u.Scheme) && u.Hostname() != "" && !strings.ContainsFunc(text, unicode.IsSpace)
}
