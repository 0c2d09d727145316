package probe

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

const applicationName = "application_name"

// formatSettings change what a condition means, as the time zone does for a
// timestamp without one. The watcher evaluates conditions with the worker's values.
var formatSettings = []string{
	"timezone", "timezone_abbreviations", "datestyle", "intervalstyle", "standard_conforming_strings",
	"array_nulls", "transform_null_equals", "default_text_search_config", "lc_monetary", "lc_numeric", "lc_time",
}

// serverDefaults is what a session has when no role or database says otherwise.
// An empty time zone stands for the server's, which setTimeZoneOfServer finds.
var serverDefaults = map[string]string{
	"search_path": `"$user", public`, "row_security": "on", "timezone": "", "timezone_abbreviations": "Default",
	"datestyle": "ISO, MDY", "intervalstyle": "postgres", "standard_conforming_strings": "on",
	"array_nulls": "on", "transform_null_equals": "off",
}

// setTimeZoneOfServer goes by log_timezone, which initdb sets to the same zone.
// A session that has a time zone of its own cannot read the one that it replaced.
var setTimeZoneOfServer = pg.Fixed("SELECT pg_catalog.set_config('timezone', pg_catalog.current_setting('log_timezone'), true)")

// trackedByPoolers are the settings that a pooler keeps apart for each client.
var trackedByPoolers = []string{"timezone", "datestyle", "standard_conforming_strings", "client_encoding", applicationName}

func isCustom(setting string) bool        { return strings.Contains(setting, ".") }
func isFormatSetting(setting string) bool { return slices.Contains(formatSettings, setting) }

// affectsPolls reports whether a setting can change which rows a poll reads or gets.
func affectsPolls(setting string) bool {
	return isCustom(setting) || isFormatSetting(setting) || strings.HasPrefix(setting, "enable_") ||
		slices.Contains([]string{"role", "search_path", "row_security", "random_page_cost", applicationName}, setting)
}

// setsAtLogin reports whether the connection string gives the setting a value.
func (w *workerPool) setsAtLogin(setting string) bool {
	for name := range w.Login.Params {
		if strings.EqualFold(name, setting) {
			return true
		}
	}
	// blindspot's own application_name overrides one in the options.
	return setting != applicationName && strings.Contains(strings.ToLower(w.Login.Params["options"]), setting+"=")
}

// sessionSetup is what a transaction sets to become the worker's.
type sessionSetup struct {
	values map[string]string
	// history names what a pooled connection must have been through to serve. See [pg.Pool].
	history string
}

// newSessionSetup adds the configured settings to those that an actor needs.
func newSessionSetup(values map[string]string, worker config.Worker, history string) sessionSetup {
	maps.Copy(values, worker.Settings)
	parts := append([]string{history}, customNames(values)...)
	if worker.Tenants != nil {
		parts = append(parts, worker.Tenants.Setting)
	}
	return sessionSetup{values: values, history: strings.Join(parts, " ")}
}

func customNames(values map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool { return !isCustom(name) })
}

func (s sessionSetup) statements() []pg.Statement {
	var statements []pg.Statement
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		if name == "timezone" && s.values[name] == "" {
			statements = append(statements, setTimeZoneOfServer)
		} else {
			statements = append(statements, setLocal(name, s.values[name]))
		}
	}
	return statements
}

func setLocal(name, value string) pg.Statement {
	return pg.Fixed("SELECT pg_catalog.set_config($1, $2, true)", name, value)
}

// A setting that was never set is skipped, since resetting it would turn its NULL into an empty string.
const resetSQL = `SELECT pg_catalog.count(pg_catalog.set_config(name, NULL, true))
FROM pg_catalog.unnest($1::text[]) name WHERE pg_catalog.current_setting(name, true) IS NOT NULL`

// resetLeftovers undoes, for one transaction, a plain SET or SET ROLE that another
// client of a pooler left on the server's session.
func (p *Prober) resetLeftovers() pg.Statement {
	names := slices.Concat([]string{"role", "search_path", "row_security"}, formatSettings, p.plan.inputs.Settings, p.conditionSettings())
	names = slices.DeleteFunc(names, func(name string) bool {
		return !affectsPolls(name) || slices.Contains(trackedByPoolers, name) || p.worker.setsAtLogin(name)
	})
	return pg.Fixed(resetSQL, pg.Array(names))
}

var customSettingRead = regexp.MustCompile(`(?i)current_setting\s*\(\s*'([^']+\.[^']+)'`)

// conditionSettings returns the custom settings that the queue's own conditions read.
func (p *Prober) conditionSettings() []string {
	var names []string
	for _, match := range customSettingRead.FindAllStringSubmatch(p.queue.Pending+" "+p.queue.Paused+" "+p.queue.CanaryRow, -1) {
		names = append(names, strings.ToLower(match[1]))
	}
	return names
}

// watcherSetup gives the watcher the worker's value of each custom setting that the
// queue's conditions read, unless the watcher's role has a value of its own.
func (p *Prober) watcherSetup(r *rules.Rules) sessionSetup {
	workers := map[string]string{}
	maps.Copy(workers, r.Login.Defaults)
	maps.Copy(workers, p.queue.Worker.Settings)
	values := map[string]string{}
	for _, name := range p.conditionSettings() {
		_, own := r.Watcher.Defaults[name]
		_, configured := p.queue.Worker.Settings[name]
		if value, ok := workers[name]; ok && (configured || !own) {
			values[name] = value
		}
	}
	return sessionSetup{values: values, history: strings.Join(customNames(values), " ")}
}

// Of DateStyle only the order of fields is copied. The watcher always prints ISO
// dates, so that the worker's session can read the keys.
const (
	formatValue    = `CASE name WHEN 'datestyle' THEN pg_catalog.split_part(pg_catalog.current_setting(name), ', ', 2) ELSE pg_catalog.current_setting(name) END`
	copyFormatsSQL = `SELECT pg_catalog.count(pg_catalog.set_config(name, value, true))
FROM pg_catalog.json_each_text($1::json) worker (name, value) WHERE value <> ` + formatValue
)

// copyFormats gives the watcher's transaction the worker's formatSettings. Until the
// worker has had a session, only the time zone of its role is known.
func (p *Prober) copyFormats() pg.Statement {
	if p.workerFormats != "" {
		return pg.Fixed(copyFormatsSQL, p.workerFormats)
	}
	known := map[string]string{}
	if zone, ok := p.plan.Login.Defaults["timezone"]; ok {
		known["timezone"] = zone
	}
	text, _ := json.Marshal(known) // a map of strings cannot fail
	return pg.Fixed(copyFormatsSQL, string(text))
}
