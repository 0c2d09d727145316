// Package locate finds the line of a migration that names a finding's object. It
// reads words and parses no language, so it serves SQL and code alike.
package locate

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Location is a line of a file. The path is from the root of the checkout, if there is one.
type Location struct {
	Path string
	Line int
}

// String returns "path:line", safe for a terminal.
func (l Location) String() string { return fmt.Sprintf("%s:%d", humanize.Line(l.Path), l.Line) }

// Migrations is an index of a directory of migrations. The zero value has none.
type Migrations struct {
	// Dir is spelt as the paths of locations are.
	Dir string

	statements []statement // in the order in which they run
	byWord     map[string][]int
}

// Read indexes the migrations below dir, which may be empty for none.
func Read(dir string) (Migrations, error) {
	if dir == "" {
		return Migrations{}, nil
	}
	files, err := readFiles(dir)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == "." {
		err = pathErr.Err
	}
	if err == nil && len(files) == 0 {
		err = errors.New("it has no SQL or source files")
	}
	if err != nil {
		return Migrations{}, fmt.Errorf("--migrations %s: %w; name the directory that holds the migrations", dir, err)
	}
	m := Migrations{Dir: fromRepositoryRoot(dir), byWord: map[string][]int{}}
	for i, f := range files {
		where := path.Join(m.Dir, f.path)
		for _, s := range statementsOf(f.text) {
			s.Path, s.file = where, i
			m.add(s)
		}
	}
	return m, nil
}

// anyObject indexes the statements that can touch an object without naming it.
const anyObject = "*"

func (m *Migrations) add(s statement) {
	words := slices.Clone(s.words)
	if s.verb == "reassign" || s.coversSchema() || s.has("reset", "all") {
		words = append(words, anyObject)
	}
	slices.Sort(words)
	for _, word := range slices.Compact(words) {
		m.byWord[word] = append(m.byWord[word], len(m.statements))
	}
	m.statements = append(m.statements, s)
}

// Find returns the last migration that touches one of the finding's objects, at the
// last statement about the likeliest of them.
func (m Migrations) Find(f finding.Finding) (Location, bool) {
	var best *statement
	for _, o := range f.Objects {
		if s := m.last(objectOf(o)); s != nil && (best == nil || s.file > best.file) {
			best = s
		}
	}
	if best == nil {
		return Location{}, false
	}
	return best.Location, true
}

func (m Migrations) last(o object) *statement {
	if len(o.name) == 0 {
		return nil
	}
	// Many policies share a name, so only the statements with the rarest word are tried.
	words := o.name
	if len(o.table) > 0 { // a statement can drop a policy or label without naming it
		words = o.table
	}
	rarest := slices.MinFunc(words, func(a, b string) int { return len(m.byWord[a]) - len(m.byWord[b]) })
	candidates := slices.Concat(m.byWord[rarest], m.byWord[anyObject])
	slices.Sort(candidates)
	for _, i := range slices.Backward(candidates) {
		if s := &m.statements[i]; s.touches(o) {
			return s
		}
	}
	return nil
}
