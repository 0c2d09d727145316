package main

import (
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// durationFlag takes a duration as the config does, days and weeks included.
type durationFlag time.Duration

func (f *durationFlag) Set(text string) error {
	d, err := config.ParseDuration(text)
	*f = durationFlag(d)
	return err
}

func (f *durationFlag) String() string { return humanize.Duration(time.Duration(*f)) }

func (*durationFlag) Type() string { return "DURATION" }
