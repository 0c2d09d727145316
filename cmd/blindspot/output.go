package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/internal/plain"
)

// outcome gathers what decides the exit status of a command that goes through several queues.
type outcome struct{ mistake, finding, unknown bool }

func (o *outcome) addMistake(cmd *cobra.Command, err error) {
	if err != nil {
		o.mistake = true
		cmd.PrintErrln("blindspot:", plain.Lines(err.Error()))
	}
}

func (o *outcome) status() error {
	switch {
	case o.finding && !o.mistake:
		return exitStatus(exitFinding)
	case o.mistake || o.unknown:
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
			cmd.PrintErrln(plain.Line(fmt.Sprintf(format, args...)))
		}
	}
}
