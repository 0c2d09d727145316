package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/adrg/xdg"
)

const day = 24 * time.Hour

// Load reads and checks the configuration file at path. Every variable in it must be set.
func Load(path string) (*Config, error) { return LoadFor(path, Everything) }

// LoadFor is Load for a command that reads only some of the settings.
func LoadFor(path string, use Use) (*Config, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; write one with `blindspot init URL`, or name yours with --config", err)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	return ParseFor(path, data, use)
}

// Parse checks the contents of the configuration file called name. Relative
// paths in it start from name's directory.
func Parse(name string, data []byte) (*Config, error) { return ParseFor(name, data, Everything) }

// ParseFor is Parse for a command that reads only some of the settings.
func ParseFor(name string, data []byte, use Use) (*Config, error) {
	root, lines, err := parseYAML(name, data)
	if err != nil {
		return nil, err
	}
	r := &reader{file: name, lines: lines, use: use | QueueNames}
	return r.config(root)
}

func readConfig(root value) *Config {
	b := root.block(topKeys)
	cfg := &Config{
		Environment:  readEnvironment(b.get("environment")),
		Interval:     b.get("interval").duration(time.Second, 10*time.Millisecond, day),
		Settle:       b.get("settle").duration(250*time.Millisecond, 0, time.Hour),
		RecoverAfter: b.get("recover_after").duration(10*time.Second, 0, day),
		UnknownAfter: b.get("unknown_after").duration(30*time.Second, 0, day),
		ProbeTimeout: b.get("probe_timeout").duration(2*time.Second, 10*time.Millisecond, time.Hour),
		HTTP:         readAddress(b.get("http")),
		PingURL:      Secret(b.get("ping_url").webURL()),
		NATS:         readNATS(b.get("nats")),
		Slack:        readSlack(b.get("slack")),
		PagerDuty:    readPagerDuty(b.get("pagerduty")),
		Alertmanager: readAlertmanager(b.get("alertmanager")),
		Webhook:      readWebhook(b.get("webhook")),
	}
	cfg.NoFlapDetection = !b.get("flap_detection").boolean(true)
	dataDir := b.get("data_dir")
	if cfg.NATS.URL == "" {
		dataDir = dataDir.alsoFor(Store)
	}
	cfg.DataDir = cmp.Or(dataDir.filePath(), filepath.Join(xdg.StateHome, "blindspot"))
	cfg.Queues = readQueues(b.get("queues"), readLogins(b), cfg.Slack)
	return cfg
}

func readAddress(v value) string {
	address := v.text()
	if address == "" {
		return ""
	}
	_, port, _ := net.SplitHostPort(address) // its error leaves port empty
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || strings.ContainsAny(address, "/@ ") {
		v.failf("is not an address to listen on; write a host and a port, such as 127.0.0.1:9470")
	}
	return address
}
