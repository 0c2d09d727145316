package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// MaxQueues is the most queues that one configuration holds.
const MaxQueues = 10_000

const maxNames = 1_000 // in one list

var (
	// simpleName is safe as a token of a NATS subject and as a file name.
	simpleName  = regexp.MustCompile(`^[\w-]{1,64}$`)
	notSimple   = regexp.MustCompile(`[^\w-]+`)
	settingName = regexp.MustCompile(`^` + bareNamePattern + `(?:\.` + bareNamePattern + `)*$`)
)

const simpleNameRule = "must be 1 to 64 of the characters A-Z, a-z, 0-9, _ and -"

func readQueues(v value, top logins, slack Slack) []Queue {
	if v.set() && !v.is(yaml.SequenceNode) {
		v.failf("must be a list; start each queue with a dash, as in `- table: jobs`")
	}
	items := v.list()
	if len(items) > MaxQueues {
		v.failf("lists more than %s; split them among several processes", humanize.Count(MaxQueues, "queue"))
		return nil
	}
	var queues []Queue
	lines := map[string]int{}
	for _, item := range items {
		item.path = ""
		b := item.block(queueKeys)
		q := readQueue(b, top, slack)
		// Some file systems cannot tell names apart by case.
		if line, taken := lines[strings.ToLower(q.Name)]; taken {
			b.get("name").failf("the queue on line %d is also called %s; give each queue its own `name`", line, q.Name)
		}
		lines[strings.ToLower(q.Name)] = item.line
		queues = append(queues, q)
	}
	return queues
}

func readQueue(b block, top logins, slack Slack) Queue {
	preset := readPreset(b.get("preset"))
	tableKey := b.get("table")
	if !b.get("name").set() {
		tableKey = tableKey.alsoFor(QueueNames)
	}
	table := readTable(tableKey, preset)
	conditions := preset.conditions(table, nil)
	watcher := readLogins(b).inherit(top)
	worker := b.get("worker").workerBlock()

	q := Queue{
		Name:         b.get("name").matching(simpleName, defaultName(table), simpleNameRule),
		Database:     watcher.database,
		ListenURL:    watcher.listen,
		Table:        table.String(),
		Pending:      cmp.Or(b.get("pending").sql(), conditions.Pending),
		Paused:       readPaused(b.get("paused"), conditions.Paused),
		Claim:        readClaim(b.get("claim"), preset.Claim),
		Key:          readNames(b.get("key"), preset.Key),
		Reads:        b.get("reads").relation().String(),
		CanaryRow:    b.get("canary_row").sql(),
		CanaryRoles:  readNames(b.get("canary_roles"), nil),
		StalledAfter: b.get("stalled_after").duration(10*time.Minute, 0, 365*day),
		Notify:       b.get("notify").boolean(true),
		Observe:      b.get("observe").boolean(true),
		Slack:        readQueueSlack(b.get("slack").block(queueSlackKeys), slack),
		places:       placesOf(b, worker, watcher),
	}
	if q.Pending == "" {
		b.get("pending").failf("is missing; give the SQL condition of a job that is ready, such as status = 'pending', or name a library with %s", b.keyName("preset"))
	}
	q.Library = preset.library(table, q.Pending)
	q.Worker = readWorker(worker)
	q.ClaimFunction = readClaimFunction(b.get("claim_function"))
	q.Writes = readWrites(b.get("writes"), q.places)
	// `writes: []` removes a preset's, and so does a claim without UPDATE.
	if !b.get("writes").set() && slices.Contains(q.Claim, event.Update) {
		q.Writes = preset.writes()
	}
	q.Needs = readNeeds(b.get("needs"), q.places)
	if q.Database == "" {
		b.get("database").failf("is missing; give the watcher's login at the top of the file, as in `database: ${DATABASE_URL}`, or `database: postgres://` to use the PG* variables")
	}
	if watcher.databaseAt.skipped() {
		q.Database = "" // a login with a part missing could pass for another database's
	}
	return q
}

// placesOf returns the "file:line" of each of a queue's keys, for errors that the database finds later.
func placesOf(queue, worker block, watcher logins) map[string]string {
	places := map[string]string{"": queue.place(), "database": watcher.databaseAt.place(), "listen_url": watcher.listenAt.place()}
	if preset := queue.get("preset"); preset.set() {
		for _, key := range []string{"table", "pending", "paused", "claim", "key"} {
			places[key] = preset.place()
		}
	}
	for _, b := range []block{queue, worker} {
		for _, key := range b.order {
			if v := b.get(key); v.set() {
				places[v.path] = v.place()
			}
		}
	}
	return places
}

func readTable(v value, preset Preset) relation {
	if v.set() {
		return v.relation()
	}
	table, ok := parseRelation(preset.Table)
	switch {
	case ok:
	case preset.Name != "":
		v.failf("is missing; %s has a table for each queue, so name one, such as %s", preset.Name, preset.TableExample)
	default:
		v.failf("is missing; name the job table, such as public.jobs, or a library with %s", v.keyName("preset"))
	}
	return table
}

// defaultName derives a queue's name from its table.
func defaultName(table relation) string {
	name := notSimple.ReplaceAllString(table.catalogName(), "_")
	if strings.Trim(name, "_") == "" {
		return "queue"
	}
	return name[:min(len(name), maxNameBytes)]
}

// readPaused lets `paused: false` or `paused: ""` remove a preset's condition.
func readPaused(v value, fallback string) string {
	switch {
	case !v.set():
		return fallback
	case v.is(yaml.ScalarNode) && (v.node.Value == "" || strings.EqualFold(v.node.Value, "false")):
		return ""
	}
	return v.sql()
}

func readClaim(v value, fallback []event.Command) []event.Command {
	if fallback == nil {
		fallback = []event.Command{event.Update}
	}
	return readCommands(v, fallback, "is not a command that claims a job")
}

// readCommands returns select and the commands that v lists, in a fixed order.
func readCommands(v value, fallback []event.Command, problem string) []event.Command {
	names := []string{string(event.Select), string(event.Update), string(event.Delete)}
	var wanted []event.Command
	for _, w := range v.words() {
		name := strings.ToLower(w.text)
		switch {
		case strings.Contains(name, "for update"):
			name = string(event.Update)
		case !slices.Contains(names, name):
			w.failf("%s; %s", problem, suggest(name, names))
		}
		wanted = append(wanted, event.Command(name))
	}
	if wanted == nil {
		wanted = fallback
	}
	return slices.DeleteFunc([]event.Command{event.Select, event.Update, event.Delete}, func(c event.Command) bool {
		return c != event.Select && !slices.Contains(wanted, c)
	})
}

func readNames(v value, fallback []string) []string {
	if !v.set() {
		return slices.Clone(fallback)
	}
	words := v.words()
	if len(words) > maxNames {
		v.failf("lists more than %s", humanize.Count(maxNames, "name"))
		return nil
	}
	var names []string
	for _, w := range words {
		if name := w.name(); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (v value) workerBlock() block {
	if v.is(yaml.ScalarNode) {
		v.failf("must be a block; write `worker: {url: ${WORKER_URL}}` or `worker: {role: NAME}`")
	}
	return v.block(workerKeys)
}

func readWorker(b block) Worker {
	url, role := b.get("url"), b.get("role")
	url.use = WorkerLogin
	var w Worker
	if !url.skipped() {
		w.URL = url.login()
	}
	if role.set() {
		w.Role = word{value: role, text: role.text()}.name()
	}
	switch {
	case url.set() && role.set():
		role.failf("cannot go with %s; keep one, and for a worker that logs in and then does SET ROLE, put `role` in %s", b.keyName("worker.url"), b.keyName("worker.settings"))
	case !url.set() && !role.set():
		b.failf("is missing; give the worker's own login as %s, or its role as %s", b.keyName("worker.url"), b.keyName("worker.role"))
	case url.set() && url.node.Value == "":
		url.failf("is empty; give the worker's own login")
	}
	w.Settings, w.Tenants = readSettings(b.get("settings").openBlock())
	return w
}

func readSettings(b block) (settings map[string]string, tenants *Tenants) {
	seen := map[string]bool{}
	for _, key := range b.order {
		if !settingName.MatchString(key) {
			b.failAt(b.entries[key].line, "a setting's name may hold only letters, digits, _ and dots, such as app.tenant_id")
			break
		}
		name, v := strings.ToLower(key), b.get(key)
		switch {
		case seen[name]:
			v.failf("is set twice (the names of settings ignore case); remove one")
		case !v.set():
			v.failf(`has no value; write one, or "" for an empty one`)
		case v.is(yaml.MappingNode):
			if tenants != nil {
				v.failf("only one setting can take its values from a query, and %s does", tenants.Setting)
			}
			tenants = readTenants(name, v)
		default:
			if settings == nil {
				settings = map[string]string{}
			}
			settings[name] = v.expandedAs(plainSyntax)
		}
		seen[name] = true
	}
	return settings, tenants
}

func readTenants(setting string, v value) *Tenants {
	b := v.openBlock()
	switch {
	case !slices.Equal(b.order, tenantsKeys) || !b.get("query").set():
		v.failf("must be a value or {query: SQL}; put JSON, and SQL that holds a comma, in quotes")
	case setting == "role":
		v.failf("cannot take its values from a query; list a queue for each role")
	}
	return &Tenants{Setting: setting, Query: b.get("query").sql()}
}
