package health

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	identifyLimit       = 5 * time.Second
	separateDeployments = "If two deployments share this NATS, give each its own nats.prefix and nats.stream."
)

// database is what a process knows of the database that a queue is in. Two deployments
// on one NATS can have queues of one name, so a name alone identifies nothing.
type database struct {
	Address  string      `json:"address,omitempty"` // empty for a notifier alone, which needs no login
	Identity pg.Identity `json:"identity,omitzero"` // zero if it was not reached
}

// match is the outcome of comparing two databases.
type match int

const (
	sameDatabase match = iota
	otherDatabase
	restartedOrClone
	unconfirmed
)

// compare goes by the identities where both are known, and otherwise by the addresses.
func (own database) compare(theirs database) match {
	reached := own.Identity != pg.Identity{} && theirs.Identity != pg.Identity{}
	restarted := theirs.Identity
	restarted.Started = own.Identity.Started
	switch {
	case !reached && (own.Address == "" || own.Address == theirs.Address):
		return sameDatabase
	case !reached:
		return unconfirmed
	case own.Identity.SameDatabase(theirs.Identity):
		return sameDatabase
	case own.Identity.SameDatabase(restarted):
		return restartedOrClone
	default:
		return otherDatabase
	}
}

func (m match) explain(queues []string) string {
	if m == unconfirmed {
		return fmt.Sprintf("The process that answers for %s has another database URL, and it cannot be confirmed that both lead to one database, "+
			"because one of them does not answer. Its verdict is not shown. %s", nameQueues(queues), separateDeployments)
	}
	return fmt.Sprintf("The process that answers for %s watches another database, so its verdict is not shown. %s", nameQueues(queues), separateDeployments)
}

func nameQueues(names []string) string {
	if len(names) == 1 {
		return "queue " + names[0]
	}
	return "queue " + names[0] + " and " + humanize.Count(int64(len(names)-1), "other")
}

// loginsOf returns the watcher's login for each queue that has a valid one.
func loginsOf(cfg *config.Config) map[string]pg.Login {
	byURL, byQueue := map[config.Secret]pg.Login{}, map[string]pg.Login{}
	for _, queue := range cfg.Queues {
		if queue.Database == "" {
			continue
		}
		login, parsed := byURL[queue.Database]
		if !parsed {
			var err error
			if login, err = pg.ParseLogin(queue.Database); err != nil {
				continue
			}
		}
		byURL[queue.Database], byQueue[queue.Name] = login, login
	}
	return byQueue
}

func databasesOf(logins map[string]pg.Login, identities map[string]pg.Identity) map[string]database {
	databases := make(map[string]database, len(logins))
	for name, login := range logins {
		databases[name] = database{Address: login.Address(), Identity: identities[name]}
	}
	return databases
}

// identify asks the databases of the answered queues who they are, with one connection
// each. It spares one for which a detector at the same address says `unknown`: that
// database may be refusing the password, and repeated failures get a host banned.
func identify(ctx context.Context, logins map[string]pg.Login, answers []answer) map[string]pg.Identity {
	byAddress := map[string][]string{}
	for _, part := range answers {
		for _, heartbeat := range part.Queues {
			login, configured := logins[heartbeat.Queue]
			if configured && (heartbeat.State != event.Unknown || login.Address() != part.Databases[heartbeat.Queue].Address) {
				byAddress[login.Address()] = append(byAddress[login.Address()], heartbeat.Queue)
			}
		}
	}

	ctx, cancel := context.WithTimeout(ctx, identifyLimit)
	defer cancel()
	var (
		mu         sync.Mutex
		identities = map[string]pg.Identity{}
		asking     sync.WaitGroup
	)
	for _, queues := range byAddress {
		asking.Go(func() {
			pool := pg.NewPool(logins[queues[0]], 1)
			defer pool.CloseIdle()
			identity, _ := pg.Identify(ctx, pool) // zero if it fails
			mu.Lock()
			defer mu.Unlock()
			for _, name := range queues {
				identities[name] = identity
			}
		})
	}
	asking.Wait()
	return identities
}
