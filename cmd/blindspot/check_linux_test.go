package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// pseudoTerminal returns a terminal, and the end at which its user reads and types.
func pseudoTerminal(t *testing.T) (screen, terminal *os.File) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = screen.Close() })
	if err := unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err != nil {
		t.Fatal(err)
	}
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	return screen, terminal
}

// onPseudoTerminal runs a command with a terminal as its standard output, and returns what it printed there.
func onPseudoTerminal(t *testing.T, args ...string) string {
	t.Helper()
	screen, terminal := pseudoTerminal(t)
	go func() {
		defer terminal.Close()
		root := newRootCommand()
		root.SetArgs(args)
		root.SetOut(terminal)
		root.SetErr(io.Discard)
		execute(t.Context(), root)
	}()
	printed, _ := io.ReadAll(screen) // it ends with EIO once the terminal is closed
	return string(printed)
}

func TestCheckShowsASecretOnlyAsTextOnATerminal(t *testing.T) {
	t.Parallel()
	const secret = "sk-live-0123456789abcdef"
	bed := testbed.New(t, testbed.Jobs+`
		alter table jobs enable row level security;
		create policy by_key on jobs using (current_setting('app.key', true) = '`+secret+`');
		insert into jobs default values`)
	bed.Config(t, testbed.Brisk, testbed.Queue)
	config := "--config=" + bed.Path()

	if printed := onPseudoTerminal(t, "check", config); !strings.Contains(printed, secret) {
		t.Errorf("the terminal does not show the whole policy:\n%s", printed)
	}
	for name, printed := range map[string]string{
		"JSON on a terminal": onPseudoTerminal(t, "check", "--json", config),
		"text in a pipe":     blindspot(t, "check", config).stdout,
	} {
		if strings.Contains(printed, secret) || !strings.Contains(printed, "by_key") {
			t.Errorf("%s:\n%s", name, printed)
		}
	}
}
