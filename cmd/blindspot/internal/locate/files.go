package locate

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

const (
	maxEntries = 50_000 // files and directories
	maxBytes   = 64 << 20
)

var (
	extensions = strings.Fields(".sql .pgsql .rb .py .ex .exs .go .js .mjs .cjs .ts .mts .cts .java .kt .php .cs .xml .yaml .yml")
	// notForward matches the files that undo a migration, and dumps of the whole schema.
	notForward = regexp.MustCompile(`(^|[._])down\.sql$|^U\d.*__|^structure\.sql$|^schema\.rb$`)
	versioned  = regexp.MustCompile(`^V?(\d+(?:[._-]\d+)*)`)
	number     = regexp.MustCompile(`\d+`)
	revision   = regexp.MustCompile(`(?m)^(down_)?revision\b[^=\n]*=(.*)`)
	quoted     = regexp.MustCompile(`["']([^"']+)["']`)
)

// file is a migration.
type file struct {
	path string // within the directory, with slashes
	text string
	// depth is the number of Alembic revisions up to this one.
	depth   int
	version string
}

// readFiles returns the migrations below dir, in the order in which they run.
func readFiles(dir string) (files []file, err error) {
	entries, size := 0, int64(0)
	root := os.DirFS(dir)
	err = fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		entries++
		name := entry.Name()
		switch {
		case entries > maxEntries:
			return fmt.Errorf("it has more than %s files", humanize.Number(maxEntries))
		case entry.IsDir() && path != "." && (name[0] == '.' || name == "node_modules"):
			return fs.SkipDir
		case !entry.Type().IsRegular() || !slices.Contains(extensions, strings.ToLower(filepath.Ext(name))) || notForward.MatchString(name):
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		size += info.Size()
		if size > maxBytes {
			return fmt.Errorf("it has more than %d MiB of source files", maxBytes>>20)
		}
		text, err := fs.ReadFile(root, path)
		files = append(files, file{path: path, text: string(text), version: versionOf(path)})
		return err
	})
	if err != nil {
		return nil, err
	}
	followRevisions(files)
	slices.SortStableFunc(files, func(a, b file) int {
		return cmp.Or(cmp.Compare(a.depth, b.depth), cmp.Compare(a.version, b.version))
	})
	return files, nil
}

// versionOf returns a text that sorts by the version with which the file's name, or
// else a directory's, begins. A file without one sorts first.
func versionOf(path string) string {
	for _, name := range slices.Backward(strings.Split(path, "/")) {
		if strings.HasPrefix(name, "R__") {
			return "R" // Flyway's repeatable migrations run last
		}
		if version := versioned.FindStringSubmatch(name); version != nil {
			return strings.Trim(fmt.Sprintf("%020s", number.FindAllString(version[1], -1)), "[]") // each number is padded
		}
	}
	return ""
}

// followRevisions sets the depth of Alembic's files, whose names have no order.
func followRevisions(files []file) {
	byRevision, parents := map[string]*file{}, map[*file][]string{}
	for i := range files {
		f := &files[i]
		if !strings.HasSuffix(f.path, ".py") || !strings.Contains(f.text, "down_revision") {
			continue
		}
		for _, line := range revision.FindAllStringSubmatch(f.text, 2) {
			for _, id := range quoted.FindAllStringSubmatch(line[2], -1) {
				if line[1] == "" {
					byRevision[id[1]] = f
				} else {
					parents[f] = append(parents[f], id[1])
				}
			}
		}
	}
	var depth func(*file) int
	depth = func(f *file) int {
		if f == nil {
			return 0
		}
		if f.depth == 0 {
			f.depth = 1 // before the parents, so that a cycle ends
			for _, id := range parents[f] {
				f.depth = max(f.depth, depth(byRevision[id])+1)
			}
		}
		return f.depth
	}
	for i := range files {
		if parents[&files[i]] != nil {
			depth(&files[i])
		}
	}
}

// fromRepositoryRoot returns dir as code hosts expect it: relative to the root of its
// Git checkout. Outside a checkout it stays as it was given.
func fromRepositoryRoot(dir string) string {
	absolute, err := filepath.Abs(dir)
	for root := absolute; err == nil && root != filepath.Dir(root); root = filepath.Dir(root) {
		if _, err := os.Lstat(filepath.Join(root, ".git")); err == nil {
			dir = "." + strings.TrimPrefix(absolute, root)
			break
		}
	}
	return filepath.ToSlash(filepath.Clean(dir))
}
