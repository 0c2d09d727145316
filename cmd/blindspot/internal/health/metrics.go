package health

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/blindspot-pg/blindspot/event"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("blindspot_"+name, help, labels, nil)
}

var (
	healthyDesc      = describe("healthy", "1 while /healthz answers 200.")
	unstoredDesc     = describe("unstored_events", "Events that wait on disk for NATS.")
	reloadDesc       = describe("config_last_reload_successful", "0 while the last reload has left an older config in force.")
	waitingDesc      = describe("receiver_waiting_alerts", "Alerts that wait for a receiver.", "receiver")
	deliveredDesc    = describe("receiver_deliveries_total", "Deliveries that a receiver has taken.", "receiver")
	slackWaitingDesc = describe("slack_waiting_alerts", "Alerts that wait to be posted to Slack.")
	slackPostedDesc  = describe("slack_posts_total", "Messages posted to Slack.")
	leaderDesc       = describe("queue_leader", "1 if this process leads the queue, 0 if it stands by.", "queue")
	stateDesc        = describe("queue_state", "1 for the queue's state, 0 for the others.", "queue", "state")
	sinceDesc        = describe("queue_state_since_timestamp_seconds", "When the state was first observed.", "queue")
	incidentDesc     = describe("queue_incident_open", "1 while the queue has an open incident.", "queue")
	pendingDesc      = describe("queue_pending_jobs", "Pending jobs; absent when not known.", "queue")
	hiddenDesc       = describe("queue_hidden_jobs", "Pending jobs that the worker cannot obtain; absent when not known.", "queue")
	waitDesc         = describe("queue_oldest_wait_seconds", "A lower bound on how long the oldest pending job has waited; absent when not known.", "queue")
	sourceDesc       = describe("queue_source_in_use", "1 if the source is used to observe the real worker.", "queue", "source")
	completeDesc     = describe("queue_counts_complete", "0 when the counts are lower bounds.", "queue")
	noticesDesc      = describe("queue_notices_arriving", "1 if the trigger's notices arrive; absent with notify: false.", "queue")
	probedDesc       = describe("queue_last_look_timestamp_seconds", "When a probe last reached a verdict.", "queue")
)

var states = []event.Status{event.Working, event.Idle, event.Blind, event.Partial, event.Stalled, event.Unknown}

func (s *server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	var labels prometheus.Labels
	if s.cfg.Environment != "" {
		labels = prometheus.Labels{"environment": s.cfg.Environment}
	}
	prometheus.WrapRegistererWith(labels, registry).MustRegister(collector{s})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}) // its compressors would hold 2 MiB
}

// collector makes its metrics from a fresh report at each scrape.
type collector struct{ server *server }

// Describe is empty because the metrics come and go with the queues.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	r := c.server.report()
	gauge(healthyDesc, bit(len(c.server.problems(r)) == 0))
	gauge(unstoredDesc, float64(r.Unstored))
	gauge(reloadDesc, bit(!r.ReloadRefused))
	for _, receiver := range r.Receivers {
		gauge(waitingDesc, float64(receiver.Waiting), receiver.Name)
		out <- prometheus.MustNewConstMetric(deliveredDesc, prometheus.CounterValue, float64(receiver.Delivered), receiver.Name)
	}
	if slack, ok := receiverNamed(r.Receivers, "slack"); ok {
		gauge(slackWaitingDesc, float64(slack.Waiting))
		out <- prometheus.MustNewConstMetric(slackPostedDesc, prometheus.CounterValue, float64(slack.Delivered))
	}
	for _, name := range r.Standby {
		gauge(leaderDesc, 0, name)
	}
	for _, heartbeat := range r.Queues {
		gauge(leaderDesc, 1, heartbeat.Queue)
		for _, state := range states {
			gauge(stateDesc, bit(heartbeat.State == state), heartbeat.Queue, string(state))
		}
		gauge(incidentDesc, bit(heartbeat.Incident != ""), heartbeat.Queue)
		gauge(completeDesc, bit(heartbeat.Complete), heartbeat.Queue)
		if heartbeat.Pending != nil {
			gauge(pendingDesc, float64(*heartbeat.Pending), heartbeat.Queue)
		}
		if heartbeat.Hidden != nil {
			gauge(hiddenDesc, float64(*heartbeat.Hidden), heartbeat.Queue)
		}
		if heartbeat.OldestWaitSeconds != nil {
			gauge(waitDesc, float64(*heartbeat.OldestWaitSeconds), heartbeat.Queue)
		}
		for _, source := range heartbeat.Sources {
			gauge(sourceDesc, bit(source.InUse), heartbeat.Queue, string(source.Name))
		}
		if heartbeat.Notices != event.Off {
			gauge(noticesDesc, bit(heartbeat.Notices == event.Arriving), heartbeat.Queue)
		}
		if !heartbeat.Since.IsZero() {
			gauge(sinceDesc, float64(heartbeat.Since.UnixMilli())/1000, heartbeat.Queue)
		}
		if !heartbeat.LookedAt.IsZero() {
			gauge(probedDesc, float64(heartbeat.LookedAt.UnixMilli())/1000, heartbeat.Queue)
		}
	}
}

func bit(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
