package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

// sourceFlag chooses where the commands that read stored events find them.
type sourceFlag struct{ file string }

func (f *sourceFlag) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.file, "file", "", "read a `FILE` that replay --json wrote, instead of the stream; - is standard input")
}

// open returns the events and a function that closes them. It warns of any of
// queues that the config does not list. A file needs no config.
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

// showProgress prints the progress of a slow read on a terminal. If flush is set,
// it is called first, so that progress does not land in the middle of a line of output.
func showProgress(cmd *cobra.Command, source history.Source, flush func()) {
	if !onTerminal(cmd.ErrOrStderr()) {
		return
	}
	progress := newProgress(cmd)
	source.OnProgress(func(step string) {
		if flush != nil {
			flush()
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
		// This is only a warning, because the events of a removed queue are still stored.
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

func (f *filterFlags) filter() (history.Filter, error) {
	filter, now := history.Filter{Queues: f.queues}, time.Now()
	var err error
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
	return filter, nil
}
