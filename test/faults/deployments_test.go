//go:build faults && linux

package faults

import (
	"os"
	"strings"
	"testing"
	"time"
)

// clone returns a copy of the database on a server of its own.
func (d *database) clone() *database {
	server := d.startStandby()
	must(d.t, server.Promote(d.t.Context()))
	clone := &database{t: d.t, queues: d.queues, link: newProxy(d.t, "unix", socket(server))}
	clone.primary.Store(server)
	return clone
}

func (c *instance) exited() bool {
	select {
	case <-c.Exited():
		return true
	default:
		return false
	}
}

func (c *instance) status() (exit int, output string) {
	status := spawn(c.rig.t, c.rig.binary, "status", "--config", c.config)
	return status.Wait(), status.Stdout() + status.Stderr()
}

func TestAnInstanceDoesNotStandByForACloneOfItsDatabase(t *testing.T) {
	r := start(t, layout{brokers: 1})
	other := r.configureFor(r.db.clone())
	other.start()
	within(t, 15*time.Second, "the refusal", func() { r.await("the second deployment to exit", other.exited) })
	if other.Wait() != 2 || !strings.Contains(other.Stderr(), "nats.prefix and nats.stream") {
		t.Errorf("it exited with %d:\n%s", other.Wait(), other.Stderr())
	}
	if exit, output := other.status(); exit != 2 || strings.Contains(output, "working") || !strings.Contains(output, "another database") {
		t.Errorf("its status exited with %d:\n%s", exit, output)
	}
	r.audit()
	if exit, output := r.instances[0].status(); exit != 0 {
		t.Errorf("the first deployment's status exited with %d:\n%s", exit, output)
	}
}

// Each new standby starts just after the server has changed, when the leader may
// still be giving its former identity.
func TestAStandbyOutlastsARestartAndAFailover(t *testing.T) {
	r := prepare(t, layout{brokers: 1})
	leader := r.instances[0]
	leader.start()
	r.awaitRecovery()
	for _, fault := range []func() func(){r.db.restart, r.db.failOver} {
		fault()()
		standby := r.configure()
		standby.start()
		r.instances = append(r.instances, standby)
		time.Sleep(15 * time.Second) // longer than a refusal takes
		for _, c := range r.instances {
			if c.exited() {
				t.Fatalf("an instance exited:\n%s", c.Stderr())
			}
		}
	}
	r.audit()
}

// The new config is sound by itself, so only the other instance's lease shows it to be wrong.
func TestAReloadOntoACloneGoesBackToTheOldConfig(t *testing.T) {
	r := start(t, layout{brokers: 1, instances: 2})
	reloaded := r.instances[1]
	text, err := os.ReadFile(reloaded.config)
	must(t, err)
	must(t, os.WriteFile(reloaded.config, []byte(strings.ReplaceAll(string(text), r.db.link.host(), r.db.clone().link.host())), 0o600))
	reloaded.reload()
	r.await("the refusal", func() bool { return strings.Contains(reloaded.Stderr(), "refused to reload") })
	r.awaitRecovery()
	must(t, os.WriteFile(reloaded.config, text, 0o600))
	r.audit()
}
