//go:build receivers

package receivers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestTheNodeSubscriberTakesTheEmbeddedURLAndResumes(t *testing.T) {
	t.Parallel()
	bed, user := blindQueue(t, "")
	user.Run()
	url, err := os.ReadFile(filepath.Join(user.Home, "data", "nats.url"))
	usertest.Must(t, err)
	expect := func(want string) {
		t.Helper()
		cmd := exec.Command("node", "../../docs/subscriber/node/subscriber.js")
		cmd.Env = append(os.Environ(), "NATS_URL="+strings.TrimSpace(string(url)))
		subscriber := usertest.Start(t, cmd)
		wait.For(t, "a line", func() bool { return strings.HasSuffix(subscriber.Stdout(), "\n") || subscriber.Stderr() != "" })
		if status := subscriber.Stop(); status != 0 || !strings.HasPrefix(subscriber.Stdout(), want) {
			t.Fatalf("exit status %d and %q, want %q", status, subscriber.Stdout(), want)
		}
	}
	expect(`jobs is blind: "Policy own_jobs`)
	bed.Exec(t, fix)
	expect("jobs: incident ")
}
