package notifier

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

func (r *rig) store(values map[string]string) jetstream.KeyValue {
	r.Helper()
	bucket, err := r.conn.Bucket(streamtest.Patient(r), "notifier")
	if err != nil {
		r.Fatal(err)
	}
	for key, value := range values {
		if _, err := bucket.PutString(streamtest.Patient(r), key, value); err != nil {
			r.Fatal(err)
		}
	}
	return bucket
}

// The file is a bucket as the first release stored it. It must never change.
func TestBucketInFormat1IsCarriedOn(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	var values map[string]string
	text, err := os.ReadFile("testdata/bucket-format-1.json")
	if err == nil {
		err = json.Unmarshal(text, &values)
	}
	if err != nil {
		t.Fatal(err)
	}
	if holder, _, err := readLeader(streamtest.Patient(r), r.store(values)); err != nil || holder.Subject == "" {
		t.Errorf("the leader is %+v, %v", holder, err)
	}
	r.publish(blind("silenced"))
	r.expect(r.start(), "already over: queue waiting was blind", "waiting recovered")
}

func TestNewerStateIsRefusedAndLeftAlone(t *testing.T) {
	for _, key := range []string{ledgerKey, leaderKey, silencesKey} {
		t.Run(key, func(t *testing.T) {
			r := newRig(t, slackfake.Options{})
			newer, _ := json.Marshal(map[string]int{"format": ledger.Format + 1})
			bucket := r.store(map[string]string{key: string(newer)})
			p := r.start()
			r.awaitProblem(p, "newer blindspot")
			p.stop()
			if entry, err := bucket.Get(streamtest.Patient(r), key); err != nil || string(entry.Value()) != string(newer) {
				t.Errorf("the newer state was touched: %v", err)
			}
		})
	}
}

func TestDamagedStateIsReplaced(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.store(map[string]string{ledgerKey: `{"format":1,"gzip":"AAAA"}`, leaderKey: "{", silencesKey: `{"format":1,"until":null}`})
	if _, err := Silence(streamtest.Patient(r), r.conn, "silenced", time.Now().Add(time.Hour)); err != nil {
		t.Fatal(err)
	}
	r.publish(blind("silenced"), blind("jobs"))
	r.expect(r.start(), "jobs is blind")
}
