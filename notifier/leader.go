package notifier

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// holder is the value of the lease: where the leader answers requests.
type holder struct {
	Subject string `json:"subject"`
}

// progress is the leader's answer. The request names an incident, or is empty.
type progress struct {
	Opened   bool     `json:"opened"` // the receiver has the incident's opening
	Ended    bool     `json:"ended"`  // and its end
	Problems []string `json:"problems"`
}

// requestSubject is outside "<prefix>.>", so that subscribers to events do not see the requests.
func requestSubject(conn *stream.Conn, name string) string {
	return conn.Subjects.Prefix + "-notifier." + name
}

func (n *Notifier) newLease() *lease.Lease[holder] {
	return lease.New[holder](n.kv, leaderKey+n.receiver.Suffix(), n.timing.lease)
}

// leadOnce stands by until the lease is free, and then leads for as long as it can.
func (n *Notifier) leadOnce(ctx context.Context, horizon time.Time) error {
	self := holder{Subject: requestSubject(n.conn, rand.Text())}
	requests, err := n.conn.NATS.Subscribe(self.Subject, n.answer)
	if err != nil {
		return err
	}
	defer func() { _ = requests.Unsubscribe() }()

	logStandby := sync.OnceFunc(func() { n.log.Info("another notifier leads; standing by") })
	l := n.newLease()
	l.Value = func() holder { return self }
	// NATS knows at once that nobody listens for a leader that was killed, so its lease need not run out.
	l.Abandoned = func(ctx context.Context, leader holder) bool {
		if _, err := n.ask(ctx, leader, ""); errors.Is(err, nats.ErrNoResponders) {
			return true
		}
		logStandby()
		n.reportNATS(leasing, nil)
		return false
	}
	held, err := l.Acquire(ctx)
	if err != nil {
		return err
	}
	t := &term{n: n, self: self, lease: l, held: held, saveSoon: make(chan struct{}, 1)}
	return t.run(ctx, horizon)
}

func (n *Notifier) answer(request *nats.Msg) {
	answer := progress{Problems: n.client.Problems()}
	if t := n.term.Load(); t != nil && len(request.Data) > 0 {
		t.dispatcher.View(func(l *ledger.Ledger) { answer.Opened, answer.Ended = l.Progress(string(request.Data)) })
	}
	if data, err := json.Marshal(answer); err == nil {
		_ = request.Respond(data)
	}
}

// ask sends the leader a request. It fails with nats.ErrNoResponders if the leader is not running.
func (n *Notifier) ask(ctx context.Context, leader holder, incident string) (answer progress, err error) {
	if leader.Subject == "" {
		return answer, nats.ErrNoResponders
	}
	ctx, cancel := context.WithTimeout(ctx, n.timing.answer)
	defer cancel()
	reply, err := n.conn.NATS.RequestWithContext(ctx, leader.Subject, []byte(incident))
	if err == nil {
		err = json.Unmarshal(reply.Data, &answer)
	}
	return answer, err
}
