package history_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

func TestFiltersGoByTheEventsOwnTime(t *testing.T) {
	t.Parallel()
	jobs, late := eventtest.NewScript("jobs"), eventtest.NewScript("mail")
	jobs.Incident()
	late.Incident() // at the same times, but stored afterwards, as after an outage
	all := slices.Concat(jobs.Events, late.Events)
	bothSources(t, all, func(t *testing.T, source history.Source) {
		t.Helper()
		play := func(filter history.Filter) []string { return played(t, source, history.Replay{Filter: filter}) }
		wantEvents(t, play(history.Filter{}), all...)
		wantEvents(t, play(history.Filter{Queues: []string{"mail", "mail", "other"}}), late.Events...)
		wantEvents(t, play(history.Filter{Queues: []string{"job"}}))
		wantEvents(t, play(history.Filter{Since: all[1].Time, Until: all[3].Time}), all[1], all[2], all[6], all[7])
		wantEvents(t, play(history.Filter{Since: time.Now().AddDate(1, 0, 0)}))
	})
}

func TestAnEmptyStreamAndAStrayMessage(t *testing.T) {
	t.Parallel()
	conn := newConn(t)
	wantEvents(t, played(t, openStore(t, conn), history.Replay{Filter: history.Filter{Since: time.Now()}}))

	script := eventtest.NewScript("jobs")
	script.Incident()
	_, err := conn.JS.Publish(streamtest.Patient(t), conn.Subjects.State("jobs"), []byte("hello"))
	must(t, err)
	publish(t, conn, script.Events...)
	deletions, err := conn.NATS.SubscribeSync("$JS.API.CONSUMER.DELETE.>")
	must(t, err)
	var warnings []string
	store := openWarning(t, conn, func(text string) { warnings = append(warnings, text) })
	wantEvents(t, played(t, store, history.Replay{}), script.Events...)
	if len(warnings) != 1 || !strings.Contains(warnings[0], "message 1") {
		t.Errorf("warnings: %q", warnings)
	}
	// The read asks for its consumer to be deleted, and does not leave it to expire.
	_, err = deletions.NextMsg(time.Minute)
	must(t, err)
}

func TestFollowingAnIncidentEndsWithIt(t *testing.T) {
	t.Parallel()
	conn := newConn(t)
	jobs, mail := eventtest.NewScript("jobs"), eventtest.NewScript("mail")
	id := jobs.Incident()
	mail.Incident()
	publish(t, conn, jobs.Events[:2]...)
	wantEvents(t, played(t, openStore(t, conn), history.Replay{Incident: id, CaughtUp: func() error {
		publish(t, conn, slices.Concat(mail.Events, jobs.Events[2:])...)
		return nil
	}}), jobs.Events...)
}

func TestFollowingOutlastsARestartOfNATS(t *testing.T) {
	t.Parallel()
	server := streamtest.NewServer(t)
	conn := streamtest.Serve(t, server.Config(t))
	script := eventtest.NewScript("jobs")
	script.Incident()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var got []string
	follow := history.Replay{CaughtUp: func() error { return conn.Publish(ctx, script.Events[0]) }}
	must(t, follow.Play(ctx, openStore(t, conn), func(r history.Record) error {
		got = append(got, r.ID)
		switch len(got) {
		case 1:
			server.Stop()
			server.Start()
			publish(t, streamtest.Serve(t, server.Config(t)), script.Events[1:]...)
		case len(script.Events):
			stop()
		}
		return nil
	}))
	wantEvents(t, got, script.Events...)
}

func TestRepublishedEventsAreUnchangedAndNotLive(t *testing.T) {
	t.Parallel()
	conn := newConn(t)
	script := eventtest.NewScript("jobs")
	script.Incident()
	publish(t, conn, script.Events...)
	store := openStore(t, conn)
	live, err := conn.NATS.SubscribeSync("blindspot.>")
	must(t, err)
	replayed, err := conn.NATS.SubscribeSync("blindspot-replay.>")
	must(t, err)
	must(t, store.Read(streamtest.Patient(t), history.Filter{}, func(r history.Record) error { return history.Republish(conn, r) }))
	for _, e := range script.Events {
		message, err := replayed.NextMsg(time.Minute)
		must(t, err)
		eventtest.Validate(t, message.Data)
		if message.Subject != conn.Subjects.Replay().Of(e) || !bytes.Equal(append(message.Data, '\n'), eventtest.Lines(t, e)) {
			t.Errorf("got %s on %s", message.Data, message.Subject)
		}
	}
	if waiting, _, _ := live.Pending(); waiting != 0 {
		t.Errorf("a live subscriber got %d", waiting)
	}
	if history.Republish(conn, history.Record{Event: event.Event{Queue: "a.b"}}) == nil {
		t.Error("published under a name that is not a queue's")
	}
}

func TestTimeline(t *testing.T) {
	t.Parallel()
	s := eventtest.NewScript("jobs")
	s.State(event.Idle, 0, 0)
	s.Incident()
	gap := &event.Gap{From: s.Now, To: s.Now.Add(10 * time.Hour)}
	back := s.After(10*time.Hour).State(event.Working, 10000, 0)
	back.Gap, back.Complete = gap, false
	s.Change("Policy \x1b[2J\nx was made.", "", "USING (true)", event.Passed)
	s.State(event.Working, 1, 0).Removed = true

	var got strings.Builder
	must(t, openText(t, eventtest.Lines(t, s.Events...), nil).Read(streamtest.Patient(t), history.Filter{}, history.NewTimeline(&got, false).Write))
	want := `2026-03-09 (Monday), UTC
14:00:00.000  jobs  idle     no job pending
14:01:00.000  jobs  change   Policy tenant_jobs was narrowed.
                             before: TO worker USING (true)
                             after:  TO worker USING (tenant = current_setting('app.tenant', true))
14:01:30.000  jobs  blind    3 of 3 jobs hidden; incident 20260309-140129-s002 opened for role worker, found by notice
                             cause:  Policy tenant_jobs hides the jobs from worker, because app.tenant is not set in its session.
                             fix:    CREATE POLICY worker_jobs ON public.jobs TO worker USING (true);
14:02:30.000  jobs  blind    40 of 40 jobs hidden
14:03:30.000  jobs  change   Policy tenant_jobs was restored.
                             before: TO worker USING (tenant = current_setting('app.tenant', true))
                             after:  TO worker USING (true)
14:03:40.000  jobs  working  12 jobs pending; incident 20260309-140129-s002 resolved after 2 min

2026-03-10 (Tuesday), UTC
00:03:40.000  jobs  gap      not watched for 10 h, from 2026-03-09 14:03:40
00:03:40.000  jobs  working  10,000+ jobs pending
00:03:40.000  jobs  change   Policy \x1b[2J x was made.
                             before: (none)
                             after:  USING (true)
00:03:40.000  jobs  working  queue taken out of the config
`
	if got.String() != want {
		t.Errorf("got:\n%s", got.String())
	}
}

func TestParseTime(t *testing.T) {
	t.Parallel()
	now := time.Date(2027, 1, 20, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"90m": "01-20 10:30", "-1h": "01-20 11:00", "7d": "01-13 12:00", "1d12h": "01-19 00:00", "1.5d": "01-19 00:00", "2w": "01-06 12:00",
		"2027-01-02": "01-02 00:00", "2027-01-02 03:04": "01-02 03:04", "2027-01-02 03:04:05.678 UTC": "01-02 03:04",
		"2027-01-02T03:04:05+01:00": "01-02 02:04", "2027-01-02t03:04:05z": "01-02 03:04",
	} {
		if got, _, err := history.ParseTime(text, now); err != nil || got.UTC().Format("01-02 15:04") != want {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	if _, next, _ := history.ParseTime("2027-01-31", now); !next.Equal(time.Date(2027, 2, 1, 0, 0, 0, 0, time.UTC)) {
		t.Errorf("a date ends at %v", next)
	}
	for _, text := range []string{"", "7", "1d5", "01/02/2027", "2027-02-30", "yesterday", "--1h", "999999d"} {
		if got, _, err := history.ParseTime(text, now); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func TestLongReadsReportTheirProgress(t *testing.T) {
	t.Parallel()
	s := eventtest.NewScript("jobs")
	for range 3000 {
		s.After(time.Minute).State(event.Idle, 0, 0)
	}
	bothSources(t, s.Events, func(t *testing.T, source history.Source) {
		t.Helper()
		var last string
		source.OnProgress(func(step string) { last = step })
		_, err := history.Incidents(streamtest.Patient(t), source, history.Filter{})
		must(t, err)
		want := "standard input: read 3,000 events"
		if _, ok := source.(*history.Store); ok {
			want = "read 3,000 of 3,000 stored events"
		}
		if last != want {
			t.Errorf("the last step was %q, want %q", last, want)
		}
	})
}
