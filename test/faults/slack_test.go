//go:build faults && linux

package faults

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
)

func TestSlackFails(t *testing.T) {
	t.Parallel()
	for name, fault := range slackFaults {
		t.Run(name, func(t *testing.T) {
			r := start(t, layout{})
			// The fault meets a first message, then replies, and outlasts the process.
			for _, meanwhile := range []func(){nothing, func() { r.instances[0].kill()() }} {
				heal, posts := r.breakSlack(fault), r.slack.Calls(slackfake.Post)
				r.incident(jobs, func() {
					r.await("a post to fail", func() bool { return r.slack.Calls(slackfake.Post) > posts })
				})
				r.incident(jobs, meanwhile)
				heal()
				r.checkSlack(jobs)
			}
			r.audit()
		})
	}
}

func TestABadChannelHoldsUpNoOther(t *testing.T) {
	r := start(t, layout{queues: []string{sick}})
	heal := r.breakSlack(slackfake.Fault{Channel: "#" + sick, Error: "channel_not_found"})
	r.incident(sick, func() {
		r.await("/healthz to name the channel", func() bool { return strings.Contains(r.instances[0].get("/healthz"), "#"+sick) })
		r.incident(jobs, nothing)
		r.checkSlack(jobs)
	})
	heal()
	r.audit()
}

func TestAMalformedEventHoldsUpNoOther(t *testing.T) {
	r := start(t, layout{})
	addJunk := func() {
		for _, junk := range malformed {
			r.store.addJunk("blindspot.state."+jobs, junk)
			r.store.addJunk("blindspot.change."+jobs, junk)
		}
	}
	addJunk()
	r.incident(jobs, func() {
		addJunk()
		seq := r.store.last(jobs).Seq
		r.instances[0].kill()()
		r.await("the detector to resume", func() bool { return r.store.last(jobs).Seq > seq })
		r.awaitState(jobs, event.Blind)
	})
	r.audit()
}
