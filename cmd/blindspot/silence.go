package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/notifier"
)

const (
	maxSilence  = 30 * 24 * time.Hour
	silenceTime = "2006-01-02 15:04:05 MST"
)

func newSilenceCommand(g *globals) *cobra.Command {
	length := time.Hour
	var list, lift bool
	cmd := &cobra.Command{
		Use:   "silence QUEUE",
		Short: "Hold back a queue's alerts for a while",
		Long: `Hold back a queue's alerts from every receiver for a while. Its events are stored and published as usual.

An incident that is still open when the silence ends, or is lifted, is sent then.
A new silence replaces the queue's old one.`,
		Example: `  blindspot silence jobs --for 1h
  blindspot silence --list
  blindspot silence jobs --lift`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case list && len(args) > 0:
				return errors.New("--list takes no queue")
			case !list && len(args) != 1:
				return errors.New("name one queue, as in `blindspot silence jobs --for 1h`, or give --list")
			case length < time.Second || length > maxSilence:
				return errors.New("--for must be from 1s to 30d")
			}
			return nil
		},
		ValidArgsFunction: g.completeQueues,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := g.loadFor(config.Store)
			if err != nil {
				return err
			}
			conn, err := stream.Open(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			defer conn.Close()
			if list {
				return listSilences(cmd.Context(), conn, cmd.OutOrStdout())
			}
			if lift {
				length = 0
			}
			outcome, err := setSilence(cmd.Context(), cfg, conn, args[0], length)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), outcome)
			return err
		},
	}
	cmd.Flags().Var((*durationFlag)(&length), "for", "how long, such as 30m, 12h or 2d")
	cmd.Flags().BoolVar(&list, "list", false, "list the silences in force")
	cmd.Flags().BoolVar(&lift, "lift", false, "end the queue's silence now")
	cmd.MarkFlagsMutuallyExclusive("for", "list", "lift")
	return cmd
}

// setSilence lifts the silence when length is 0.
func setSilence(ctx context.Context, cfg *config.Config, conn *stream.Conn, queue string, length time.Duration) (string, error) {
	// A queue that another config lists is known by its events.
	if unlisted := checkListed(cfg, queue); unlisted != nil {
		if known, err := notifier.HasEvents(ctx, conn, queue); err != nil {
			return "", err
		} else if !known {
			return "", unlisted
		}
	}
	var until time.Time
	if length > 0 {
		until = time.Now().Add(length)
	}
	was, err := notifier.Silence(ctx, conn, queue, until)
	switch {
	case length > 0:
		return fmt.Sprintf("Queue %s is silenced for %s, until %s.", queue, humanize.Duration(length), until.Format(silenceTime)), err
	case was:
		return fmt.Sprintf("Lifted the silence of queue %s.", queue), err
	}
	return fmt.Sprintf("Queue %s was not silenced.", queue), err
}

func listSilences(ctx context.Context, conn *stream.Conn, out io.Writer) error {
	silences, err := notifier.Silences(ctx, conn)
	if err != nil {
		return err
	}
	if len(silences) == 0 {
		_, err = fmt.Fprintln(out, "No queue is silenced.")
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "QUEUE\tUNTIL\tLEFT")
	for _, queue := range slices.Sorted(maps.Keys(silences)) {
		until := silences[queue]
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", humanize.Line(queue), until.Local().Format(silenceTime), humanize.Duration(time.Until(until)))
	}
	return table.Flush()
}
