package notifier

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestSlackFaultsLoseAndRepeatNothing(t *testing.T) {
	for name, test := range map[string]struct {
		fault    slackfake.Fault
		readable bool
	}{
		"429":                     {fault: slackfake.Fault{RetryAfter: time.Second, Times: 1}},
		"5xx":                     {fault: slackfake.Fault{Status: 503, Times: 3}},
		"internal error":          {fault: slackfake.Fault{Error: "internal_error", Times: 1}},
		"lost reply":              {fault: slackfake.Fault{LoseReply: true, Times: 2}},
		"lost reply, threads too": {fault: slackfake.Fault{LoseReply: true, Times: 2}, readable: true},
		"blocks refused":          {fault: slackfake.Fault{Error: "invalid_blocks", Times: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, slackfake.Options{ReadableThreads: test.readable})
			p := r.lead()
			test.fault.Method = slackfake.Post
			r.slack.Inject(test.fault)
			r.publish(blind("jobs"))
			r.expect(p, "is blind")
			r.slack.Inject(test.fault)
			r.publish(fixed("jobs"))
			r.expect(p, "is blind", "recovered")
			r.await("Resolved")
			if test.fault.LoseReply {
				r.slack.Inject(test.fault)
				r.publish(blind("jobs"))
				r.expect(p, "is blind", "recovered", "blind again")
			}
		})
	}
}

// A request that is given up on might still arrive, so a Slack of its own does the hanging.
func TestHangingSlackIsGivenUpOnAndLosesNothing(t *testing.T) {
	for name, webhook := range map[string]bool{"token": false, "webhook": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, slackfake.Options{})
			hanging, err := slackfake.Start(slackfake.Options{})
			if err != nil {
				t.Fatal(err)
			}
			defer hanging.Close()
			hanging.Inject(slackfake.Fault{Hang: true})
			if webhook {
				r.useWebhook()
			}
			working := r.cfg.Slack
			r.cfg.Slack.APIURL = hanging.APIURL()
			if webhook {
				r.cfg.Slack.WebhookURL = config.Secret(hanging.WebhookURL())
			}
			r.timeout = 100 * time.Millisecond
			p := r.lead()
			r.publish(blind("jobs"))
			r.awaitProblem(p, "Slack is failing")
			p.stop()

			r.cfg.Slack, r.timeout = working, time.Minute
			r.expect(r.start(), "is blind")
		})
	}
}

func TestWithoutHistoryALostReplyRepeatsTheAlert(t *testing.T) {
	for name, fault := range map[string]slackfake.Fault{"not a member": {Error: "not_in_channel"}, "history down": {Status: 500}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, slackfake.Options{})
			fault.Method = slackfake.History
			r.slack.Inject(fault)
			r.slack.Inject(slackfake.Fault{Method: slackfake.Post, LoseReply: true, Times: 1})
			p := r.lead()
			r.publish(blind("jobs"))
			r.expect(p, "is blind", "is blind")
		})
	}
}

func TestRefusedTokenKeepsAlertsInOrder(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.slack.Inject(slackfake.Fault{Error: "token_revoked"})
	p := r.lead()
	r.awaitProblem(p, "slack.token")
	r.publish(blind("jobs"), fixed("jobs"))
	wait.For(t, "two to be waiting", func() bool { return p.Health().Waiting == 2 })
	p.stop()
	r.slack.Heal()
	p = r.start()
	r.expect(p, "already over: queue jobs was blind", "jobs recovered")
	if live := r.await("already over").Posted().Text; strings.Contains(live, "<!here>") {
		t.Error("a late alert mentions people")
	}
}

func TestBadChannelHoldsUpNoOtherAndIsFixedByConfig(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.cfg.Queues = []config.Queue{{Name: "mail", Slack: config.QueueSlack{Channel: "#typo"}}}
	r.slack.Inject(slackfake.Fault{Channel: "#typo", Error: "channel_not_found"})
	p := r.lead()
	r.publish(blind("mail"), blind("jobs"))
	r.await("jobs is blind")
	r.awaitProblem(p, "#typo (channel_not_found)")
	p.stop()
	r.cfg.Queues = []config.Queue{{Name: "mail", Slack: config.QueueSlack{Channel: "#mail"}}}
	r.expect(r.start(), "jobs is blind", "mail is blind")
}

func TestDeletedAlertIsPostedAfresh(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	r.publish(blind("jobs"))
	r.expect(p, "is blind")
	r.slack.Delete(r.await("is blind").TS)
	more := blind("jobs")
	more.Pending = new(int64(4))
	r.publish(more)
	r.expect(p, "3 of 4")
	r.slack.Delete(r.await("3 of 4").TS)
	r.publish(fixed("jobs"))
	r.expect(p, "recovered")
}

func TestKillBetweenPostAndSaveRepeatsNothing(t *testing.T) {
	var victim atomic.Pointer[Notifier]
	r := newRig(t, slackfake.Options{OnMessage: func(m slackfake.Message) {
		if len(m.Edits) == 0 {
			if n := victim.Swap(nil); n != nil {
				n.conn.Close()
			}
		}
	}})
	var want []string
	p := r.lead()
	for i, words := range []string{"is blind", "recovered", "blind again"} {
		victim.Store(p.Notifier)
		want = append(want, words)
		if i == 1 {
			r.publish(fixed("jobs"))
		} else {
			r.publish(blind("jobs"))
		}
		r.await(words)
		wait.For(t, "the kill", func() bool { return victim.Load() == nil })
		p.kill()
		p = r.start()
		wait.For(t, "the post to be recognised", func() bool { return p.Health().Posted > 0 })
		r.expect(p, want...)
	}
}

func TestSeveralNotifiersPostOneThread(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	first := r.lead()
	second := r.start()
	r.publish(blind("jobs"))
	r.expect(first, "is blind")
	first.kill()
	r.publish(fixed("jobs"))
	r.expect(second, "is blind", "recovered")
	if r.await("recovered").ThreadTS != r.await("is blind").TS {
		t.Error("the standby began another thread")
	}
}

func TestLeaderThatStopsRenewingIsReplacedAndPostsNoMore(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.timing.tick, r.timing.lease.Renew, r.timing.lease.Valid = time.Hour, time.Hour, time.Nanosecond
	first := r.lead()
	// Having read an event, it is sure to notice that its consumer is taken away.
	r.publish(blind("earlier"))
	r.expect(first, "earlier is blind")
	r.timing = quick
	r.timing.lease.Takeover = 200 * time.Millisecond
	second := r.lead()
	r.publish(blind("jobs"))
	wait.For(t, "the old leader to step down", func() bool { return !first.Health().Leading })
	r.expect(second, "earlier is blind", "jobs is blind")
}

func TestNATSOutageIsOutlasted(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.server.Stop()
	p := r.start()
	r.awaitProblem(p, "NATS")
	r.server.Start()
	r.publish(blind("jobs"))
	r.expect(p, "is blind")

	r.server.Stop()
	r.awaitProblem(p, "NATS")
	r.server.Start()
	r.publish(fixed("jobs"))
	r.expect(p, "is blind", "recovered")
	wait.For(t, "the problems to clear", func() bool { return len(p.Health().Problems) == 0 })
}

func TestClusterLosingTheBucketsLeaderKeepsOneThread(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	cluster, slack := streamtest.NewCluster(t), r.cfg.Slack
	r.cfg = cluster.Config(t)
	r.cfg.Slack = slack
	r.conn = streamtest.Serve(t, r.cfg)
	p := r.lead()
	r.publish(blind("jobs"))
	r.expect(p, "is blind")
	cluster.Leader(t, "KV_"+r.cfg.NATS.Stream+"_"+bucketName).Stop()
	r.publish(fixed("jobs"))
	r.expect(p, "is blind", "recovered")
}

func TestLostStreamAndBucketAreMadeAnew(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	r.publish(blind("one"))
	r.expect(p, "one is blind")
	if err := r.conn.JS.DeleteStream(streamtest.Patient(r), r.cfg.NATS.Stream); err != nil {
		t.Fatal(err)
	}
	r.publish(blind("two"))
	r.expect(p, "one is blind", "two is blind")
	for _, name := range []string{r.cfg.NATS.Stream, "KV_" + r.cfg.NATS.Stream + "_notifier"} {
		if err := r.conn.JS.DeleteStream(streamtest.Patient(r), name); err != nil {
			t.Fatal(err)
		}
	}
	wait.For(t, "a new term", func() bool { return strings.Count(r.logged.String(), "notifier is leading") > 1 })
	r.publish(blind("three"))
	r.expect(p, "one is blind", "two is blind", "three is blind")
	r.publish(fixed("one"))
	r.expect(p, "one is blind", "two is blind", "three is blind", "one recovered")
	if reply := r.slack.Messages()[3]; reply.ThreadTS != r.slack.Messages()[0].TS {
		t.Error("the incident's end is not in its thread")
	}
}

func TestAnUnconfirmedPostOutlastsARefusedChannel(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	r.publish(blind("one"))
	r.expect(p, "one is blind")
	r.slack.Inject(slackfake.Fault{Method: slackfake.Post, LoseReply: true, Times: 1})
	r.slack.Inject(slackfake.Fault{Channel: "#ops", Error: "not_in_channel"})
	r.publish(blind("two"))
	r.awaitProblem(p, "not_in_channel")
	// The channel comes back between two tries, not between a read and its post.
	p.stop()
	r.slack.Heal()
	p = r.lead()
	r.publish(blind("three"))
	r.expect(p, "one is blind", "two is blind", "three is blind")
}
