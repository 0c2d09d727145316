//go:build receivers

package receivers

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/program"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

type alert struct {
	Labels, Annotations map[string]string
}

// alertmanager is a real one, and the notifications that it has sent to people.
type alertmanager struct {
	*program.Process
	t            *testing.T
	address, dir string

	mu       sync.Mutex
	notified []string // such as "firing jobs"
}

func newAlertmanager(t *testing.T) *alertmanager {
	m := &alertmanager{t: t, address: freeAddress(t), dir: t.TempDir()}
	people := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var notification struct {
			Status       string
			CommonLabels map[string]string
		}
		if json.NewDecoder(r.Body).Decode(&notification) == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.notified = append(m.notified, notification.Status+" "+notification.CommonLabels["queue"])
		}
	}))
	t.Cleanup(people.Close)
	config := fmt.Sprintf("route: {receiver: people, group_by: ['...'], group_wait: 0s, group_interval: 200ms}\n"+
		"receivers: [{name: people, webhook_configs: [{url: %q}]}]\n", people.URL)
	usertest.Must(t, os.WriteFile(filepath.Join(m.dir, "config.yml"), []byte(config), 0o600))
	return m
}

func (m *alertmanager) url() string { return "http://" + m.address }

func (m *alertmanager) start() {
	m.Process = usertest.Start(m.t, exec.Command("prometheus-alertmanager", "--config.file", filepath.Join(m.dir, "config.yml"),
		"--storage.path", m.dir, "--web.listen-address", m.address, "--cluster.listen-address="))
	wait.For(m.t, "Alertmanager to start", func() bool { return get(m.url()+"/api/v2/alerts", new([]alert)) })
}

// await waits for exactly one alert to fire, in this state, or for none if it is empty.
func (m *alertmanager) await(state string) (firing alert) {
	m.t.Helper()
	wait.For(m.t, "Alertmanager to have the state "+state, func() bool {
		var alerts []alert
		if !get(m.url()+"/api/v2/alerts", &alerts) || len(alerts) != 1 {
			return alerts != nil && len(alerts) == 0 && state == ""
		}
		firing = alerts[0]
		return firing.Annotations["state"] == state
	})
	return firing
}

func (m *alertmanager) awaitNotified(want ...string) {
	m.t.Helper()
	var got []string
	wait.For(m.t, "people to be notified", func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		got = slices.Clone(m.notified)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		m.t.Fatalf("people were told %q, want %q", got, want)
	}
}

func TestAnIncidentFiresOnceThroughAnOutageAChangeAndACrash(t *testing.T) {
	t.Parallel()
	m := newAlertmanager(t)
	bed, user := blindQueue(t, "environment: production\nalertmanager: {url: '"+m.url()+"/'}")
	run := user.Run()
	wait.For(t, "the outage to show", func() bool {
		status, _ := user.Try("status")
		return strings.Contains(status.Stdout(), "Alertmanager is failing")
	})
	m.start()
	opened := m.await("blind")
	if opened.Labels["environment"] != "production" || opened.Labels["database"] != "postgres" || !strings.Contains(opened.Annotations["description"], "own_jobs") ||
		!strings.HasPrefix(opened.Annotations["summary"], "[production] Queue jobs in database postgres is blind") || opened.Annotations["fix"] == "" {
		t.Errorf("the alert is %+v", opened)
	}
	m.awaitNotified("firing jobs")

	run.Kill()
	user.Run()
	bed.Exec(t, "create policy few on jobs using (tenant = 'b'); insert into jobs (tenant) values ('b')")
	if changed := m.await("partial"); !maps.Equal(changed.Labels, opened.Labels) {
		t.Errorf("the labels went from %v to %v", opened.Labels, changed.Labels)
	}
	bed.Exec(t, fix)
	m.await("")
	m.awaitNotified("firing jobs", "resolved jobs")
	user.Do(0, "drill")
}

func TestEachMemberOfAClusterCatchesUpAfterItWasDown(t *testing.T) {
	t.Parallel()
	first, second := newAlertmanager(t), newAlertmanager(t)
	second.start()
	bed, user := blindQueue(t, fmt.Sprintf("alertmanager: {url: [%q, %q]}", first.url(), second.url()))
	user.Run()
	second.await("blind")
	// A silence holds back news, and must not let the alert lapse.
	user.Do(0, "silence", "jobs", "--for", "1h")
	first.start()
	first.await("blind")
	bed.Exec(t, fix)
	first.await("")
	second.await("")
	second.awaitNotified("firing jobs", "resolved jobs") // a repeat notified nobody
}
