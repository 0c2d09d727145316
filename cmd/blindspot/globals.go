package main

import (
	"github.com/spf13/cobra"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// globals are the flags that every command takes.
type globals struct {
	configPath string
}

func newGlobals(root *cobra.Command) *globals {
	g := &globals{}
	root.PersistentFlags().StringVar(&g.configPath, "config", "blindspot.yaml", "configuration `FILE`")
	return g
}

// loadFor reads the configuration file. Only the variables of the given settings must be set.
func (g *globals) loadFor(use config.Use) (*config.Config, error) {
	return config.LoadFor(g.configPath, use)
}
