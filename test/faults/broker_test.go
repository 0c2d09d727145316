//go:build faults && linux

package faults

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
)

// natsCommand, as its first argument, makes the test binary a NATS server.
const natsCommand = "nats-server"

func serveNATS(args []string) {
	options, err := server.ProcessConfigFile(args[0])
	if err != nil {
		log.Fatal(err)
	}
	s, err := server.NewServer(options)
	if err != nil {
		log.Fatal(err)
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
}

// broker is a NATS server in a process of its own.
type broker struct {
	t                     *testing.T
	name, address, config string
	disk                  disk
	*program.Process
}

func freeAddress(t *testing.T) string {
	t.Helper()
	port, err := pgserver.FreePort()
	must(t, err)
	return fmt.Sprint("127.0.0.1:", port)
}

// startBrokers starts a server, or a cluster of several.
func startBrokers(t *testing.T, count int, smallDisks bool) (brokers []*broker) {
	t.Helper()
	var routes []string
	for range count {
		routes = append(routes, freeAddress(t))
	}
	for i, route := range routes {
		b := &broker{t: t, name: fmt.Sprint("node", i), address: freeAddress(t), config: t.TempDir() + "/nats.conf", disk: newDisk(t, smallDisks)}
		text := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream {store_dir: %q, max_file_store: 100GB}\n", b.name, b.address, b.disk.dir)
		if count > 1 {
			// Unadvertised, so that clients cannot go round their proxies.
			text += fmt.Sprintf("cluster {name: faults, listen: %q, no_advertise: true, routes: [\"nats://%s\"]}\n",
				route, strings.Join(slices.Delete(slices.Clone(routes), i, i+1), `", "nats://`))
		}
		must(t, os.WriteFile(b.config, []byte(text), 0o600))
		b.start()
		brokers = append(brokers, b)
	}
	return brokers
}

func (b *broker) start() {
	b.t.Helper()
	self, err := os.Executable()
	must(b.t, err)
	b.Process = spawn(b.t, self, natsCommand, b.config)
	listens := eventually(context.Background(), func() bool {
		conn, err := net.DialTimeout("tcp", b.address, time.Second)
		return err == nil && conn.Close() == nil
	})
	if !listens {
		b.t.Fatalf("NATS did not start:\n%s", b.Stderr())
	}
}
