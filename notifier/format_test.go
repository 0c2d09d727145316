package notifier

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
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
	r.store(values)
	r.publish(blind("silenced"))
	r.expect(r.start(), "already over: queue waiting was blind", "waiting recovered")
}

// openInFormat1 is the first release's ledger after it has posted one alert and been killed.
const openInFormat1 = `{"cursor":1,"stored":%[1]q,"horizon":%[1]q,"running":%[1]q,
"stories":[{"key":"k","queue":"jobs","incident":"of-jobs","thread":"k","hid":"blind","alerted":%[1]q,
"now":{"queue":"jobs","role":"worker","state":"blind","pending":7,"hidden":7,"opened":%[1]q,"since":%[1]q,"peak":{"hidden":7}}}],
"threads":{"k":{"channel":"#ops","ts":%[2]q,"revision":0,"shown":0}},"channels":{"#ops":{"id":%[3]q,"posted":%[1]q}},"queues":{"jobs":true}}`

func TestIncidentOpenInFormat1EndsInItsThread(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	r.publish(blind("jobs"))
	alert := r.await("is blind")
	p.stop()
	packed, err := ledger.Pack(fmt.Appendf(nil, openInFormat1, time.Now().Format(time.RFC3339Nano), alert.TS, r.slack.ChannelID("#ops")))
	if err != nil {
		t.Fatal(err)
	}
	value, _ := json.Marshal(map[string]any{"format": 1, "gzip": packed})
	r.store(map[string]string{ledgerKey: string(value), leaderKey: `{"format":1,"subject":"blindspot-notifier.GONE"}`})
	r.publish(fixed("jobs"))
	r.expect(r.start(), "is blind", "recovered")
	if r.await("recovered").ThreadTS != alert.TS || r.await("was blind (7 jobs hidden").TS != alert.TS {
		t.Error("the end is not in the alert and its thread")
	}
}

func TestALedgerLargerThanANATSMessageIsStoredInParts(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	const queues = 600
	var opened []event.State
	for i := range queues {
		state := blind(fmt.Sprint("queue", i))
		noise := make([]byte, 1400) // does not compress
		_, _ = rand.Read(noise)
		text := base64.StdEncoding.EncodeToString(noise)
		state.Cause.Summary, state.Cause.Fixes = text[:600], []event.Fix{{Summary: "Run this.", SQL: text[600:]}}
		opened = append(opened, state)
	}
	parts := func() []string {
		names, err := r.conn.KV(bucketName).List(streamtest.Patient(r), ledgerKey+".")
		if err != nil {
			t.Fatal(err)
		}
		return names
	}
	r.slack.Inject(slackfake.Fault{Error: "token_revoked"})
	r.publish(opened...)
	p := r.lead()
	wait.For(t, "all to be waiting", func() bool { return p.Health().Waiting == queues })
	p.stop()
	if names := parts(); len(names) != 1 {
		t.Fatalf("the parts are %q", names)
	}
	// Only the ledger can now tell the next leader what is waiting.
	if err := r.conn.JS.DeleteStream(streamtest.Patient(r), r.cfg.NATS.Stream); err != nil {
		t.Fatal(err)
	}
	p = r.lead()
	wait.For(t, "all to be waiting still", func() bool { return p.Health().Waiting == queues })
	p.stop()

	if err := r.conn.KV(bucketName).Delete(streamtest.Patient(r), ledgerKey+"."+parts()[0], 1<<60); err != nil {
		t.Fatal(err)
	}
	r.slack.Heal()
	r.publish(blind("jobs"))
	r.expect(r.start(), "jobs is blind")
	if !strings.Contains(r.logged.String(), "damaged") {
		t.Error("a lost part went unnoticed")
	}
}

func TestNewerStateIsRefusedAndLeftAlone(t *testing.T) {
	for key, format := range map[string]int{ledgerKey: ledger.Format, leaderKey: lease.Format, silencesKey: ledger.Format} {
		t.Run(key, func(t *testing.T) {
			r := newRig(t, slackfake.Options{})
			newer, _ := json.Marshal(map[string]int{"format": format + 1})
			bucket := r.store(map[string]string{key: string(newer)})
			p := r.start()
			r.awaitProblem(p, "newer blindspot")
			p.stop()
			if len(p.Health().Problems) == 0 || strings.Contains(r.logged.String(), "notifier is leading") {
				t.Error("the notifier went on regardless")
			}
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
