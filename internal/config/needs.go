package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

const (
	maxNeeds        = 16
	maxNeedSettings = 16 // in one need
)

// Need is a table in which a job's handler must see the job's rows.
type Need struct {
	// Key is for Queue.Errorf, alone or followed by ".table", ".where", ".commands" or ".settings".
	Key   string
	Table string // as written in SQL
	// Where is a SQL condition on a row of Table and a job, each called by its table's
	// own name. If it is empty, a foreign key between the two tables finds the rows.
	Where    string
	Commands []event.Command // ordered, without repeats; always starts with select
	Settings []NeedSetting
}

// NeedSetting is a setting that the handler sets before it reads.
type NeedSetting struct {
	Name   string // in lower case, and with a dot, so never one of PostgreSQL's own
	Column string // the job's column that gives the value, unquoted
	Value  string // the value, if Column is empty
}

func readNeeds(v value, places map[string]string) []Need {
	var items []value
	for _, item := range v.list() {
		if !item.is(yaml.ScalarNode) {
			items = append(items, item)
			continue
		}
		for _, w := range item.words() {
			items = append(items, item.with(scalarNode(w.text)))
		}
	}
	if len(items) > maxNeeds {
		v.failf("lists more than %s; keep those without which a job goes wrong", humanize.Count(maxNeeds, "table"))
		return nil
	}
	var needs []Need
	for i, item := range items {
		need := Need{Key: itemKey(v, i), Commands: []event.Command{event.Select}}
		places[need.Key] = item.place()
		if item.is(yaml.ScalarNode) {
			need.Table = item.relation().String()
			needs = append(needs, need)
			continue
		}
		b := item.block(needKeys)
		if !b.get("table").set() {
			b.get("table").failf("is missing; name the table that the job's handler reads, such as invoices")
		}
		need.Table = b.get("table").relation().String()
		need.Where = b.get("where").sql()
		need.Commands = readCommands(b.get("commands"), need.Commands, "is not a command on a row that exists")
		need.Settings = readNeedSettings(b.get("settings").openBlock())
		for _, key := range b.order {
			places[need.Key+"."+key] = b.get(key).place()
		}
		needs = append(needs, need)
	}
	return needs
}

func readNeedSettings(b block) []NeedSetting {
	if len(b.order) > maxNeedSettings {
		b.failf("has more than %s; keep those that policies read", humanize.Count(maxNeedSettings, "setting"))
		return nil
	}
	var settings []NeedSetting
	for _, key := range b.order {
		// A job's row must not choose the role or the search path of a probe.
		if !settingName.MatchString(key) || !strings.Contains(key, ".") {
			b.failAt(b.entries[key].line, "a handler's setting must be one of the application's own, with a dot in its name, such as app.tenant_id")
			break
		}
		s, v := NeedSetting{Name: strings.ToLower(key)}, b.get(key)
		switch {
		case slices.ContainsFunc(settings, func(earlier NeedSetting) bool { return earlier.Name == s.Name }):
			v.failf("is set twice (the names of settings ignore case); remove one")
		case !v.set():
			v.failf(`has no value; write {column: NAME}, a value, or "" for an empty one`)
		case v.is(yaml.MappingNode):
			from := v.openBlock()
			column := from.get("column")
			if !slices.Equal(from.order, needSettingKeys) || !column.set() {
				v.failf("must be {column: NAME} or a value; put JSON in quotes")
			}
			s.Column = word{value: column, text: column.text()}.name()
		default:
			s.Value = v.expandedAs(plainSyntax)
		}
		settings = append(settings, s)
	}
	return settings
}
