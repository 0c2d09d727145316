package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

func queueNames(cfg *config.Config) (names []string) {
	for _, queue := range cfg.Queues {
		names = append(names, queue.Name)
	}
	return names
}

// checkListed returns an error that names the config's queues, unless queue is one of them.
func checkListed(cfg *config.Config, queue string) error {
	if names := queueNames(cfg); !slices.Contains(names, queue) {
		return fmt.Errorf("the config has no queue %q; it lists %s", queue, someOf(names))
	}
	return nil
}

// someOf lists the first few names.
func someOf(names []string) string {
	return cmp.Or(humanize.ListFirst(20, names), "none")
}
