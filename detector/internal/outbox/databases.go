package outbox

import (
	"maps"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// reading is the latest answer to which database an address leads.
type reading struct {
	Identity pg.Identity `json:"identity"`
	// Count changes with each answer, and is 0 before the first. It stands still
	// while the database is out of reach, which shows that Identity may be stale.
	Count int `json:"count"`
}

// databases knows which database each of this instance's queues is in.
type databases struct {
	setup setup

	mu       sync.Mutex
	readings map[string]reading // by address
}

func newDatabases(queues []config.Queue) (*databases, error) {
	d := &databases{setup: setup{}, readings: map[string]reading{}}
	addresses := map[config.Secret]string{}
	for _, q := range queues {
		if addresses[q.Database] == "" {
			login, err := pg.ParseLogin(q.Database)
			if err != nil {
				return nil, q.Errorf("database", "%w", err)
			}
			addresses[q.Database] = login.Address()
		}
		d.setup[q.Name] = addresses[q.Database]
	}
	return d, nil
}

func (d *databases) set(address string, identity pg.Identity) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.readings[address] = reading{Identity: identity, Count: d.readings[address].Count + 1}
}

func (d *databases) all() map[string]reading {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.readings)
}

func (d *databases) byQueue() map[string]pg.Identity {
	readings, identities := d.all(), map[string]pg.Identity{}
	for name, address := range d.setup {
		if r, known := readings[address]; known {
			identities[name] = r.Identity
		}
	}
	return identities
}

// route is the two addresses by which this instance and a peer reach a queue of one name.
type route struct{ mine, theirs string }

// sharedWith returns the queue names that are in a peer's setup too, by route.
func (d *databases) sharedWith(theirs setup) map[route][]string {
	shared := map[route][]string{}
	for name, mine := range d.setup {
		if address, both := theirs[name]; both {
			shared[route{mine, address}] = append(shared[route{mine, address}], name)
		}
	}
	return shared
}

const (
	// readsToDiffer is how many more times each side must see its own database
	// before a difference is believed. One read may have been under way in a restart.
	readsToDiffer = 2
	// unconfirmedAfter is how long a standby waits for proof before that is a problem.
	unconfirmedAfter = 30 * time.Second
)

// comparison decides whether this instance and a peer watch the same database.
//
// After a restart or a failover their identities differ until both have read again.
// So two databases differ only if each side keeps finding its own, which shows that
// both servers are running at once. And two that ever agreed belong to one deployment.
type comparison struct {
	mine, theirs        reading
	myReads, theirReads int // since either identity changed
	everAgreed          bool
	unconfirmedSince    time.Time
}

func (c *comparison) observe(now time.Time, mine, theirs reading) {
	if mine.Count != c.mine.Count {
		c.myReads++
	}
	if theirs.Count != c.theirs.Count {
		c.theirReads++
	}
	if mine.Identity != c.mine.Identity || theirs.Identity != c.theirs.Identity {
		c.myReads, c.theirReads = 0, 0
	}
	c.mine, c.theirs = mine, theirs

	if mine.Count > 0 && theirs.Count > 0 && mine.Identity.SameDatabase(theirs.Identity) {
		c.everAgreed, c.unconfirmedSince = true, time.Time{}
	} else if c.unconfirmedSince.IsZero() {
		c.unconfirmedSince = now
	}
}

func (c *comparison) differs() bool {
	return !c.everAgreed && c.myReads >= readsToDiffer && c.theirReads >= readsToDiffer
}

func (c *comparison) unconfirmed(now time.Time) bool {
	return !c.unconfirmedSince.IsZero() && now.Sub(c.unconfirmedSince) >= unconfirmedAfter
}
