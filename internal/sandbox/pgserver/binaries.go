package pgserver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres/v2"
)

const (
	binDirVariable = "BLINDSPOT_PG_BIN"
	oldestMajor    = 14
)

// installPatterns are where packages put a server without adding it to PATH.
var installPatterns = []string{
	"/usr/lib/postgresql/*/bin",                          // Debian, Ubuntu
	"/usr/pgsql-*/bin",                                   // Red Hat
	"/usr/libexec/postgresql*",                           // Alpine
	"/usr/local/pgsql/bin",                               // built from source
	"/opt/homebrew/opt/postgresql*/bin",                  // Homebrew on Apple silicon
	"/usr/local/opt/postgresql*/bin",                     // Homebrew on Intel
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",     // Homebrew on Linux
	"/opt/local/lib/postgresql*/bin",                     // MacPorts
	"/Applications/Postgres.app/Contents/Versions/*/bin", // Postgres.app
	"/Library/PostgreSQL/*/bin",                          // EDB's installer
}

type binaries struct {
	binDir  string
	private bool // in a cache that other users cannot read
	release func() error
}

func findBinaries(ctx context.Context, opts Options) (binaries, error) {
	found := binaries{release: func() error { return nil }}
	if dir := os.Getenv(binDirVariable); dir != "" {
		if !holdsServer(dir) {
			return found, fmt.Errorf("%s is %s, which does not hold initdb, pg_ctl and postgres; name PostgreSQL's bin directory", binDirVariable, dir)
		}
		var err error
		found.binDir, err = filepath.Abs(dir)
		return found, err
	}
	found.binDir = installedBinDir()
	if found.binDir != "" {
		return found, nil
	}
	return download(ctx, opts)
}

func download(ctx context.Context, opts Options) (binaries, error) {
	request := embeddedpostgres.BinaryRequest{Version: embeddedpostgres.V18, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH}
	installation, err := embeddedpostgres.DownloadProvider{Offline: true}.Acquire(ctx, request)
	if err != nil {
		opts.report("PostgreSQL is not installed: downloading it, once, into the user's cache directory")
		installation, err = embeddedpostgres.DownloadProvider{}.Acquire(ctx, request)
	}
	if err != nil {
		return binaries{}, fmt.Errorf("PostgreSQL %d or later is not installed, and downloading it failed: %w; install it, or set %s to its bin directory",
			oldestMajor, err, binDirVariable)
	}
	return binaries{binDir: filepath.Join(installation.Dir, "bin"), private: true, release: installation.Release}, nil
}

// installedBinDir prefers the server on PATH, and then the newest.
var installedBinDir = sync.OnceValue(func() string {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		if err == nil && major(filepath.Dir(initdb)) >= oldestMajor {
			return filepath.Dir(initdb)
		}
	}
	var dirs []string
	majors := map[string]int{}
	for _, pattern := range installPatterns {
		matches, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, dir := range matches {
			majors[dir] = major(dir)
			if majors[dir] >= oldestMajor {
				dirs = append(dirs, dir)
			}
		}
	}
	if len(dirs) == 0 {
		return ""
	}
	return slices.MaxFunc(dirs, func(a, b string) int { return cmp.Compare(majors[a], majors[b]) })
})

// major is the version of the server in dir, or 0 if there is none that its user can run.
func major(dir string) int {
	owner, err := serverOwner()
	if err != nil || !holdsServer(dir) {
		return 0
	}
	w := workspace{dir: "/", owner: owner}
	output, _ := w.command(context.Background(), filepath.Join(dir, "postgres"), "--version").Output()
	version, _ := strconv.Atoi(string(regexp.MustCompile(`\d+`).Find(output)))
	return version
}

// holdsServer tells a server's directory from a client-only one.
func holdsServer(dir string) bool {
	return !slices.ContainsFunc([]string{"initdb", "pg_ctl", "postgres"}, func(program string) bool {
		_, err := os.Stat(filepath.Join(dir, program))
		return err != nil
	})
}
