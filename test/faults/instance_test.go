//go:build faults && linux

package faults

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
)

// instance is one `blindspot run`, through all its restarts.
type instance struct {
	rig          *rig
	config, http string
	disk         disk
	args         []string
	links        []*proxy // to each NATS server
	lives        []*program.Process
	*program.Process
}

func (c *instance) start() {
	c.Process = spawn(c.rig.t, c.rig.binary, append([]string{"run", "--config", c.config, "--log-format", "json"}, c.args...)...)
	c.lives = append(c.lives, c.Process)
}

func freeze(r *rig, process *program.Process) (thaw func()) {
	must(r.t, process.Signal(syscall.SIGSTOP))
	return func() { must(r.t, process.Signal(syscall.SIGCONT)) }
}

func (c *instance) log() string {
	var text strings.Builder
	for _, life := range c.lives {
		text.WriteString(life.Stderr())
	}
	return text.String()
}

// observation is a state event as its detector logged it.
type observation struct {
	Time           time.Time
	Msg, ID, Queue string
	State          event.Status
	Phase          event.Phase
}

func (c *instance) observations() (all []observation) {
	for line := range strings.Lines(c.log()) {
		var o observation
		if json.Unmarshal([]byte(line), &o) == nil && o.Msg == "state" {
			all = append(all, o)
		}
	}
	return all
}

// droppedEvents counts the events that the instance says it gave up to another leader.
func (c *instance) droppedEvents() (dropped int) {
	for line := range strings.Lines(c.log()) {
		var entry struct {
			Msg    string
			Events int
		}
		if json.Unmarshal([]byte(line), &entry) == nil && strings.HasPrefix(entry.Msg, "dropped events") {
			dropped += entry.Events
		}
	}
	return dropped
}

// leadsSlack reports whether the instance's notifier for Slack last said that it leads.
func (c *instance) leadsSlack() bool {
	leads := false
	for line := range strings.Lines(c.Stderr()) {
		if strings.Contains(line, `"receiver":"slack"`) {
			leads = strings.Contains(line, "notifier is leading") || leads && !strings.Contains(line, "another notifier")
		}
	}
	return leads
}

var web = http.Client{Timeout: 2 * time.Second}

// get returns nothing if the instance does not answer.
func (c *instance) get(path string) string {
	reply, err := web.Get("http://" + c.http + path)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return string(body)
}

// metrics are by name and labels, as /metrics spells them.
type metrics map[string]float64

func (c *instance) metrics() metrics {
	all := metrics{}
	for line := range strings.Lines(c.get("/metrics")) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), " "); ok && name != "#" {
			all[name], _ = strconv.ParseFloat(value, 64)
		}
	}
	return all
}

func (m metrics) of(name, queue string) float64 {
	return m["blindspot_queue_"+name+`{queue="`+queue+`"}`]
}

func (m metrics) probedAt(queue string) time.Time {
	return time.UnixMilli(int64(1000 * m.of("last_look_timestamp_seconds", queue)))
}

func (m metrics) residentMiB() float64 { return m["process_resident_memory_bytes"] / (1 << 20) }
