package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

type replayFlags struct {
	source                  sourceFlag
	selection               filterFlags
	follow, publish, asJSON bool
}

func newReplayCommand(g *globals) *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Print the stored events as a timeline",
		Long: `Print the stored states and changes, oldest first, whether or not "blindspot run" is up.

--incident also prints the changes that led to the incident and those during it.
What --json prints can be saved, and read back with --file.`,
		Example: `  blindspot replay --since 2h --queue jobs
  blindspot replay --incident 20270102-030405-k3x9
  blindspot replay --since 10m --follow
  blindspot replay --since 2027-01-01 --until 2027-01-31 --json > january.jsonl
  blindspot replay --file january.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd, g) },
	}
	f.source.add(cmd)
	f.selection.add(cmd, g)
	cmd.Flags().BoolVarP(&f.follow, "follow", "f", false, "keep running, and print new events as they are stored")
	cmd.Flags().BoolVar(&f.publish, "publish", false, "also publish the events on blindspot-replay.>, which reaches no receiver")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print each whole event on a line")
	return cmd
}

func (f *replayFlags) run(cmd *cobra.Command, g *globals) error {
	if f.follow && (f.source.file != "" || f.selection.until != "") {
		return errors.New("--follow waits for new events in the stream, so it cannot go with --file or --until")
	}
	filter, err := f.selection.filter()
	if err != nil {
		return err
	}
	source, closeSource, err := f.source.open(cmd, g, filter.Queues...)
	if err != nil {
		return err
	}
	defer closeSource()
	var target *stream.Conn
	if f.publish {
		if target, err = openStream(cmd, g); err != nil {
			return err
		}
		defer target.Close()
	}

	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	showProgress(cmd, source, func() { _ = out.Flush() }) // out keeps any error
	write := history.NewTimeline(out, colourOf(cmd)).Write
	if f.asJSON {
		write = history.JSONLines(out)
	}
	replay := history.Replay{Filter: filter, Incident: f.selection.incident}
	var live bool // the stored events have been played, and new ones are being followed
	var played int64
	if f.follow {
		replay.CaughtUp = func() error {
			live = true
			return out.Flush()
		}
	}
	err = replay.Play(cmd.Context(), source, func(r history.Record) error {
		played++
		err := write(r)
		if err == nil && live {
			err = out.Flush()
		}
		if err == nil && f.publish {
			err = history.Republish(target, r)
		}
		return err
	})
	if err = cmp.Or(err, out.Flush()); err != nil {
		return err
	}
	if played == 0 && !live {
		remark(cmd, "no stored event matches")
	} else if f.publish {
		if err := target.NATS.Flush(); err != nil {
			return fmt.Errorf("publish the events: %w", err)
		}
		remark(cmd, fmt.Sprintf("published %s on %s.>", humanize.Count(played, "event"), target.Subjects.Replay().Prefix))
	}
	return nil
}
