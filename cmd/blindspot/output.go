package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// outcome gathers what decides the exit status of a command that covers several queues.
type outcome struct {
	finding, unknown bool
	errors           []*sharedError
}

// sharedError is an error of one queue, and the other queues that have the same.
type sharedError struct {
	err    error
	text   string // without the queue's name and line
	others []string
}

func (o *outcome) addError(err error) {
	if err == nil {
		return
	}
	text := err.Error()
	if located, ok := errors.AsType[*config.QueueError](err); ok {
		text = located.Err.Error()
		if i := slices.IndexFunc(o.errors, func(e *sharedError) bool { return e.text == text }); i >= 0 {
			o.errors[i].others = append(o.errors[i].others, located.Queue)
			return
		}
	}
	o.errors = append(o.errors, &sharedError{err: err, text: text})
}

// finish prints each error once, and returns the exit status.
func (o *outcome) finish(cmd *cobra.Command) error {
	for _, shared := range o.errors {
		cmd.PrintErrln("blindspot:", humanize.Lines(shared.err.Error()))
		if len(shared.others) > 0 {
			remark(cmd, fmt.Sprintf("the same goes for %s: %s", humanize.Count(int64(len(shared.others)), "other queue"), someOf(shared.others)))
		}
	}
	switch {
	case o.finding && len(o.errors) == 0:
		return exitStatus(exitFinding)
	case len(o.errors) > 0 || o.unknown:
		return exitStatus(exitCannotTell)
	}
	return nil
}

func printJSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// newProgress returns a function, safe for concurrent use, that prints a line
// at most every two seconds, and none in the first two.
func newProgress(cmd *cobra.Command) func(format string, args ...any) {
	limiter := rate.NewLimiter(rate.Every(2*time.Second), 1)
	limiter.Allow()
	return func(format string, args ...any) {
		if limiter.Allow() {
			cmd.PrintErrln(humanize.Line(fmt.Sprintf(format, args...)))
		}
	}
}

// remark prints a message on standard error.
func remark(cmd *cobra.Command, text string) { cmd.PrintErrln("blindspot:", humanize.Line(text)) }

func onTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func colourOf(cmd *cobra.Command) humanize.Colour {
	return humanize.Colour(onTerminal(cmd.OutOrStdout()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}
