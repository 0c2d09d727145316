package config

// Use is a set of settings that a command reads. The variables in all other
// settings may be unset; such a setting is left unchecked and has no usable value.
type Use uint

// The groups of settings. Combine them with |.
const (
	// QueueNames is part of every Use: each queue's name, or the table that gives it one.
	QueueNames Use = 1 << iota
	// Database is the watcher's login. Without it, a Queue's Database is right or else empty.
	Database
	// Definition is a queue's table, conditions and worker, apart from worker.url.
	Definition
	// WorkerLogin is worker.url. Without it, a Worker's URL is right or else empty.
	WorkerLogin
	// Triggers is what decides the SQL that `install` writes, besides Probes.
	Triggers
	// Detector is what only a running detector reads, such as listen_url.
	Detector
	// Store is the way to NATS, with data_dir if the server is embedded.
	Store
	// Alerts is the receivers' blocks. Each one's Enabled is right without it.
	Alerts
	// Health is http and ping_url.
	Health

	// Probes is what it takes to probe a queue.
	Probes = Definition | WorkerLogin
	// Everything is every setting.
	Everything = ^Use(0)
)

// useOfKey gives the group of each key at the top level or in a queue. The keys
// inside a block belong to the block's group.
var useOfKey = map[string]Use{
	"database": Database,

	"table": Probes, "pending": Probes, "paused": Probes, "claim": Probes, "worker": Probes, "key": Probes,
	"reads": Probes, "canary_row": Probes, "settle": Probes, "unknown_after": Probes, "probe_timeout": Probes,
	"claim_function": Probes, "writes": Probes, "needs": Probes,

	"canary_roles": Triggers, "notify": Triggers, "observe": Triggers,

	"listen_url": Detector, "data_dir": Detector, "interval": Detector, "recover_after": Detector,
	"stalled_after": Detector,

	"nats": Store,

	"slack": Alerts, "pagerduty": Alerts, "alertmanager": Alerts, "webhook": Alerts, "flap_detection": Alerts,

	"environment": Detector | Alerts | Health,

	"http": Health, "ping_url": Health,
}

// alsoFor returns v as a setting that another group includes too.
func (v value) alsoFor(use Use) value {
	v.use |= use
	return v
}

// needed reports whether the command reads v.
func (v value) needed() bool { return v.use == 0 || v.use&v.reader.use != 0 }

// SameDatabaseKey reports whether two queues take the watcher's login from the same line.
func (q Queue) SameDatabaseKey(other Queue) bool {
	return q.places["database"] == other.places["database"]
}
