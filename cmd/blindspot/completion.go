package main

import (
	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// completeFlag panics on a flag that does not exist, which any test would show.
func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err)
	}
}

func oneOf(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func completePresets(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	for _, preset := range config.Presets() {
		names = append(names, preset.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeQueues offers queue names for a flag, or for a command's only argument.
func (g *globals) completeQueues(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cfg, err := g.loadFor(config.QueueNames); err == nil && len(args) == 0 {
		names = queueNames(cfg)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
