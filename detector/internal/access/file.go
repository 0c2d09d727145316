package access

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

const (
	maxFileBytes = 256 << 20
	remake       = "make it with `blindspot audit --json` before the migrations"
)

// File is an earlier audit. One comparison uses it up.
type File struct {
	path   string
	queues map[string]Report
	// role is the whole snapshot of a role's audit, and counts are by the ID of a relation.
	role   *Snapshot
	counts map[string]*Counts
}

// ReadFile reads what `audit --json` printed. The lines may have been indented, or put in an array.
func ReadFile(path string) (*File, error) {
	f := &File{path: path, queues: map[string]Report{}, counts: map[string]*Counts{}}
	reports, err := readReports(path)
	if err == nil {
		err = f.add(reports)
	}
	if err != nil {
		return nil, fmt.Errorf("--against %s: %w; %s", path, err, remake)
	}
	return f, nil
}

func readReports(path string) ([]Report, error) {
	file, err := os.Open(path) //nolint:gosec // the user names it
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	// Windows PowerShell's > writes UTF-16, and some editors add a byte order mark.
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFileBytes), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, errors.New("it cannot be read as a file of text")
	}
	if len(text) >= maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MB", maxFileBytes>>20)
	}
	var reports []Report
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		more := make([]Report, 1)
		into := any(&more[0])
		rest := bytes.TrimLeft(text[decoder.InputOffset():], " \t\r\n")
		if len(rest) == 0 {
			return reports, nil
		}
		if rest[0] == '[' {
			into = &more
		}
		if err := decoder.Decode(into); err != nil {
			what := "is not the JSON of an audit"
			if errors.Is(err, io.ErrUnexpectedEOF) {
				what = "is cut short"
			}
			return nil, fmt.Errorf("what starts on line %d %s", 1+bytes.Count(text[:len(text)-len(rest)], []byte("\n")), what)
		}
		reports = append(reports, more...)
	}
}

func (f *File) add(reports []Report) error {
	if len(reports) == 0 {
		return errors.New("it is empty")
	}
	var role Snapshot
	for _, report := range reports {
		part := report.Access
		switch _, again := f.queues[report.Queue]; {
		case part == nil:
			return errors.New("it has no `access` field, so it is not an audit, or is one from an older version")
		case part.Format > format:
			return errors.New("it is from a newer version of blindspot")
		case again || report.Queue == "" && part.Worker != nil && role.Worker != nil:
			return errors.New("it holds more than one audit")
		case report.Queue != "":
			f.queues[report.Queue] = report
			if !part.indexAndCheck() || part.Config["pending"] == nil || part.Config["table"] == nil {
				return errDamaged
			}
			continue
		case part.Worker != nil:
			role.Format, role.Config, role.Tables, role.Worker, role.Roles, role.Functions = part.Format, part.Config, part.Tables, part.Worker, part.Roles, part.Functions
		}
		role.Targets, role.Relations = append(role.Targets, part.Targets...), append(role.Relations, part.Relations...)
		for _, target := range part.Targets {
			f.counts[target.Relation] = report.Counts
		}
	}
	if len(f.queues) < len(reports) {
		if f.role = &role; len(f.queues) > 0 || len(f.counts) != role.Tables || !role.indexAndCheck() {
			return errDamaged
		}
	}
	return nil
}

var errDamaged = errors.New("a part of it is missing or has been edited")

// indexAndCheck reports whether a snapshot from a file has all that it refers to, and indexes it.
func (s *Snapshot) indexAndCheck() bool {
	if s.Format != format || s.Worker == nil || slices.Contains(s.Relations, nil) || slices.Contains(s.Functions, nil) {
		return false
	}
	s.index()
	texts := slices.Collect(maps.Values(s.Config))
	for _, rel := range s.Relations {
		if slices.Contains(rel.Policies, nil) || rel.Privileges == nil || rel.Name == "" {
			return false
		}
		texts = append(texts, rel.texts()...)
	}
	for _, f := range s.Functions {
		texts = append(texts, f.Definition)
	}
	for _, value := range s.Worker.Defaults {
		if len(value.Levels) == 0 {
			return false
		}
	}
	unknown := func(id string) bool { return s.relations[id] == nil && s.functions[id] == nil }
	return !slices.ContainsFunc(texts, func(t *Text) bool { return t == nil || slices.ContainsFunc(t.Uses, unknown) }) &&
		!slices.ContainsFunc(s.Targets, func(t Target) bool { return s.relations[t.Relation] == nil || len(t.Commands) == 0 })
}

// CheckQueues returns an error unless the file is an audit of the given queues, or of a role if there are none.
func (f *File) CheckQueues(names []string) error {
	had := slices.Sorted(maps.Keys(f.queues))
	describe := func(names []string) string {
		if len(names) == 0 {
			return "a whole role"
		}
		return "queue " + strings.Join(names, ", ")
	}
	if names = slices.Sorted(slices.Values(names)); !slices.Equal(had, names) {
		return f.otherConfig("it covers " + describe(had) + ", and this audit covers " + describe(names))
	}
	return nil
}

// ErrOtherConfig means that an earlier audit is of another worker, or of other jobs.
var ErrOtherConfig = errors.New("is from another config")

func (f *File) otherConfig(how string) error {
	return fmt.Errorf("--against %s %w: %s; %s, with the same config or flags", f.path, ErrOtherConfig, how, remake)
}

// match brings the names of an earlier snapshot up to date, and returns an error if it is of another worker.
func (f *File) match(queue string, was, is *Snapshot) error {
	of := humanize.If(queue != "", " of queue "+queue)
	if was.Worker.Login != is.Worker.Login {
		return f.otherConfig("the worker" + of + " was " + was.Worker.Login + ", and is " + is.Worker.Login)
	}
	key := func(s *Snapshot, name string) string {
		if text := s.Config[name]; text != nil {
			return text.seq().Key()
		}
		return ""
	}
	differing := slices.Concat(slices.Collect(maps.Keys(was.Config)), slices.Collect(maps.Keys(is.Config)))
	same := func(name string) bool { return key(was, name) == key(is, name) }
	differing = slices.DeleteFunc(differing, same)
	rename(was, is)
	if differing = slices.DeleteFunc(differing, same); len(differing) > 0 {
		return f.otherConfig("`" + slices.Min(differing) + "`" + of + " differs")
	}
	return nil
}
