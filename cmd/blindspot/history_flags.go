package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

// sourceFlag chooses where the commands that read stored events find them.
type sourceFlag struct{ file string }

func (f *sourceFlag) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.file, "file", "", "read a kept `FILE` of replay --json instead of the stream; - is standard input")
}

// open returns the events, and what closes them. A file needs no config.
// queues are the names that the user asks for.
func (f *sourceFlag) open(cmd *cobra.Command, g *globals, queues ...string) (history.Source, func(), error) {
	warn := func(text string) { remark(cmd, text) }
	if f.file != "" {
		file, err := history.OpenFile(cmd.Context(), f.file, cmd.InOrStdin(), warn)
		if err != nil {
			return nil, nil, err
		}
		return file, file.Close, nil
	}
	conn, err := openStream(cmd, g, queues...)
	if err != nil {
		return nil, nil, err
	}
	store, err := history.OpenStore(cmd.Context(), conn, warn)
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return store, conn.Close, nil
}

// showProgress has a slow read say how far it has come, on a terminal. It calls
// first before each step that it may print.
func showProgress(cmd *cobra.Command, source history.Source, first func()) {
	if !onTerminal(cmd.ErrOrStderr()) {
		return
	}
	progress := newProgress(cmd)
	source.OnProgress(func(step string) {
		if first != nil {
			first()
		}
		progress("%s", step)
	})
}

func openStream(cmd *cobra.Command, g *globals, queues ...string) (*stream.Conn, error) {
	cfg, err := g.loadFor(config.Store)
	if err != nil {
		return nil, err
	}
	for _, queue := range queues {
		// No error, since a queue's events outlast its place in the config.
		if unlisted := checkListed(cfg, queue); unlisted != nil {
			remark(cmd, unlisted.Error())
		}
	}
	return stream.Open(cmd.Context(), cfg)
}

// filterFlags are the flags that select stored events.
type filterFlags struct {
	since, until, incident string
	queues                 []string
}

func (f *filterFlags) add(cmd *cobra.Command, g *globals) {
	flags := cmd.Flags()
	flags.StringVar(&f.since, "since", "", "from this `TIME` on: a duration ago (90m, 7d), a date (UTC) or RFC 3339")
	flags.StringVar(&f.until, "until", "", "up to and including this `TIME`, written like --since")
	flags.StringSliceVar(&f.queues, "queue", nil, "only the queue with this `NAME`; may be repeated")
	flags.StringVar(&f.incident, "incident", "", "only the incident with this `ID`")
	completeFlag(cmd, "queue", g.completeQueues)
}

func (f *filterFlags) filter() (filter history.Filter, err error) {
	now := time.Now()
	if f.since != "" {
		if filter.Since, _, err = history.ParseTime(f.since, now); err != nil {
			return filter, fmt.Errorf("--since %q: %w", f.since, err)
		}
	}
	if f.until != "" {
		if _, filter.Until, err = history.ParseTime(f.until, now); err != nil {
			return filter, fmt.Errorf("--until %q: %w", f.until, err)
		}
		if !filter.Since.Before(filter.Until) {
			return filter, fmt.Errorf("--until %s is before --since %s; a duration counts back from now", f.until, f.since)
		}
	}
	for _, queue := range f.queues {
		if !history.QueueName.MatchString(queue) {
			return filter, fmt.Errorf("--queue %q: give the queue's name from the config, which has only letters, digits, _ and -", queue)
		}
	}
	filter.Queues = f.queues
	return filter, nil
}

// remark tells the user something without mixing it into the output.
func remark(cmd *cobra.Command, text string) { cmd.PrintErrln("blindspot:", humanize.Line(text)) }

func onTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func colourOf(cmd *cobra.Command) humanize.Colour {
	return humanize.Colour(onTerminal(cmd.OutOrStdout()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}
