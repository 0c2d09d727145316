package outbox

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// embeddedSlot is the slot of the one instance that an embedded server has.
const embeddedSlot = "embedded"

// header is the first line of a slot's file: who used the slot, and for what.
type header struct {
	Format    int      `json:"format"`
	Instance  string   `json:"copy"`
	Stream    string   `json:"stream"`
	Servers   []string `json:"servers"`
	Databases []string `json:"databases"`
	Queues    []string `json:"queues"`
}

func describe(cfg *config.Config) header {
	h := header{Format: format, Stream: cfg.NATS.Stream}
	for server := range strings.SplitSeq(cfg.NATS.URL.Reveal(), ",") {
		h.Servers = append(h.Servers, fingerprint(server))
	}
	for _, q := range cfg.Queues {
		h.Queues = append(h.Queues, q.Name)
		if database := fingerprint(q.Database.Reveal()); !slices.Contains(h.Databases, database) {
			h.Databases = append(h.Databases, database)
		}
	}
	return h
}

var credentials = regexp.MustCompile(`^.*@|\?.*$|password\s*=.*$`)

// fingerprint stands for where a URL points, whoever logs in there.
func fingerprint(url string) string {
	sum := sha256.Sum256([]byte(credentials.ReplaceAllString(strings.TrimSpace(url), "")))
	return fmt.Sprintf("%x", sum[:6])
}

// likeness counts what two set-ups share, of servers, databases and queues.
func (h header) likeness(other header) (shared int) {
	for _, pair := range [][2][]string{{h.Servers, other.Servers}, {h.Databases, other.Databases}, {h.Queues, other.Queues}} {
		if h.Stream == other.Stream && overlap(pair[0], pair[1]) {
			shared++
		}
	}
	return shared
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

// openSlot locks a slot: a free one that served this set-up before, or a new one.
func openSlot(cfg *config.Config, log *slog.Logger) (*disk, error) {
	root, setup := filepath.Join(cfg.DataDir, "detector"), describe(cfg)
	slots := []string{embeddedSlot}
	if cfg.NATS.URL != "" {
		used, err := slotsLike(root, setup)
		if err != nil {
			return nil, err
		}
		slots = slices.Concat(used, []string{rand.Text()})
	}
	for _, slot := range slots {
		dir := filepath.Join(root, slot)
		lock := flock.New(filepath.Join(dir, "lock"))
		if locked, err := takeSlot(lock); err != nil {
			return nil, err
		} else if !locked {
			continue
		}
		found, err := readFile(dir, log)
		if err != nil {
			_ = lock.Unlock()
			return nil, err
		}
		for _, s := range found.queues {
			s.Watching = false
		}
		d := &disk{contents: found, dir: dir, lock: lock, log: log, fresh: found.header.Format == 0, appended: make(chan struct{}, 1)}
		setup.Instance = found.header.Instance
		found.header = setup
		d.write(true)
		return d, nil
	}
	return nil, fmt.Errorf("%s is locked by another `blindspot run`", root)
}

// takeSlot makes the lock's directory if need be, and reports whether the lock was free.
func takeSlot(lock *flock.Flock) (bool, error) {
	if err := os.MkdirAll(filepath.Dir(lock.Path()), 0o700); err != nil {
		return false, err
	}
	return lock.TryLock()
}

// slotsLike lists the slots most like a set-up, those with unfinished work first.
// Different configs may share a data directory, and must not trade outboxes; yet
// any one of servers, databases and queues may change between two starts.
func slotsLike(root string, setup header) ([]string, error) {
	entries, _ := os.ReadDir(root) // making the slot reports what is wrong with it
	var slots []string
	best, unfinished := 2, map[string]int{}
	for _, entry := range entries {
		slot := entry.Name()
		if !entry.IsDir() || slot == embeddedSlot {
			continue
		}
		found, err := readFile(filepath.Join(root, slot), slog.New(slog.DiscardHandler))
		if err != nil {
			return nil, err
		}
		switch likeness := setup.likeness(found.header); {
		case likeness > best:
			best, slots = likeness, []string{slot}
		case likeness == best:
			slots = append(slots, slot)
		}
		for _, s := range found.queues {
			unfinished[slot] += len(s.Waiting)
			if s.Watching {
				unfinished[slot]++
			}
		}
	}
	slices.SortStableFunc(slots, func(a, b string) int { return unfinished[b] - unfinished[a] })
	return slots, nil
}
