package main

import (
	"io"
	"testing"
)

func TestInitApplyAsksFirst(t *testing.T) {
	s := newSite(t)
	answer := func(typed string) ran {
		screen, terminal := pseudoTerminal(t)
		if _, err := screen.WriteString(typed); err != nil {
			t.Fatal(err)
		}
		status := make(chan int, 1)
		go func() {
			defer terminal.Close()
			root := newRootCommand()
			root.SetArgs(s.args("--apply"))
			root.SetIn(terminal)
			root.SetOut(terminal)
			root.SetErr(terminal)
			status <- execute(t.Context(), root)
		}()
		printed, _ := io.ReadAll(screen) // it ends with EIO once the terminal is closed
		return ran{stdout: string(printed), status: <-status}
	}
	answer("\n").expect(t, exitCannotTell, "CREATE ROLE", "Go ahead?", "was not changed")
	s.want(untouched)
	answer("y\n").expect(t, 0, "Installed in")
}
