//go:build receivers

// Package receivers runs blindspot against real programs that go test does not
// have by itself: Alertmanager, Prometheus and Node. .ci/steps/receivers installs them.
package receivers

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const fix = "create policy workers on jobs to worker using (true)"

// blindQueue returns a database whose only job is hidden, and a user with a config for it.
func blindQueue(t *testing.T, settings string) (*testbed.Bed, *usertest.User) {
	bed, user := testbed.New(t, testbed.Jobs+testbed.Hide+"insert into jobs default values"), usertest.New(t)
	user.Configure(fmt.Sprintf("database: %q\ndata_dir: data\ninterval: 100ms\nqueues: [%s]\n%s", bed.URL("watcher"), testbed.Queue, settings))
	return bed, user
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	usertest.Must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// get decodes a JSON answer, and reports whether there was one.
func get(url string, answer any) bool {
	response, err := http.Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode == http.StatusOK && json.Unmarshal(body, answer) == nil
}
