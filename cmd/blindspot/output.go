package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// outcome gathers what decides the exit status of a command that goes through several queues.
type outcome struct {
	finding, unknown bool

	mistakes []*mistake
	byText   map[string]*mistake
}

// mistake is an error as the first queue had it, and the other queues that have it too.
type mistake struct {
	err    error
	others []string
}

func (o *outcome) addMistake(err error) {
	if err == nil {
		return
	}
	text, queue := err.Error(), ""
	if located, ok := errors.AsType[*config.QueueError](err); ok {
		text, queue = located.Err.Error(), located.Queue
	}
	if same := o.byText[text]; same != nil && queue != "" {
		same.others = append(same.others, queue)
		return
	}
	if o.byText == nil {
		o.byText = map[string]*mistake{}
	}
	o.byText[text] = &mistake{err: err}
	o.mistakes = append(o.mistakes, o.byText[text])
}

// finish prints each mistake once, and returns the exit status.
func (o *outcome) finish(cmd *cobra.Command) error {
	for _, m := range o.mistakes {
		cmd.PrintErrln("blindspot:", humanize.Lines(m.err.Error()))
		if len(m.others) > 0 {
			remark(cmd, fmt.Sprintf("the same goes for %s: %s", humanize.Count(int64(len(m.others)), "other queue"), someOf(m.others)))
		}
	}
	switch {
	case o.finding && len(o.mistakes) == 0:
		return exitStatus(exitFinding)
	case len(o.mistakes) > 0 || o.unknown:
		return exitStatus(exitCannotTell)
	}
	return nil
}

func printJSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// newProgress returns a function, safe for concurrent use, that prints what it
// is given every two seconds at most, and nothing in the first two.
func newProgress(cmd *cobra.Command) func(format string, args ...any) {
	limiter := rate.NewLimiter(rate.Every(2*time.Second), 1)
	limiter.Allow()
	return func(format string, args ...any) {
		if limiter.Allow() {
			cmd.PrintErrln(humanize.Line(fmt.Sprintf(format, args...)))
		}
	}
}
