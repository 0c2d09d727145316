# Alert rules for blindspot's /metrics. See docs/operations.md.
groups:
  # Leave this group out if blindspot sends its incidents to Alertmanager itself.
  # blindspot has already confirmed each state, so these rules do not wait.
  - name: blindspot-queues
    rules:
      - alert: BlindspotJobsHidden
        expr: max without (instance, pod, state) (blindspot_queue_state{state=~"blind|partial"}) == 1
        labels:
          severity: critical
        annotations:
          summary: The worker of queue {{ $labels.queue }} cannot get at some or all of its jobs.
          description: Run `blindspot check` for the cause and a fix.

      - alert: BlindspotQueueStalled
        expr: max without (instance, pod, state) (blindspot_queue_state{state="stalled"}) == 1
        labels:
          severity: critical
        annotations:
          summary: Jobs wait in queue {{ $labels.queue }}, and none is being taken.
          description: Run `blindspot status` for the cause, and check the worker.

      # A queue is unknown for a moment at each start.
      - alert: BlindspotQueueUnknown
        expr: max without (instance, pod, state) (blindspot_queue_state{state="unknown"}) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: blindspot cannot tell the state of queue {{ $labels.queue }}.
          description: Run `blindspot status` for the cause.

  - name: blindspot-itself
    rules:
      # The first part fires for an hour when one deployment of several vanishes, and the second for as long as all have.
      - alert: BlindspotDown
        expr: |
          group by (job, environment) (last_over_time(blindspot_healthy[1h]))
            unless group by (job, environment) (blindspot_healthy)
          or (absent(blindspot_healthy) unless on () last_over_time(blindspot_healthy[1h]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No blindspot process answers, so its queues are not watched.
          description: Check that `blindspot run` is running, and that Prometheus can reach its `http` address.

      - alert: BlindspotUnhealthy
        expr: blindspot_healthy == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: blindspot on {{ $labels.instance }} cannot watch a queue, store events or send alerts.
          description: Its /healthz gives the reasons.

      - alert: BlindspotQueueWithoutLeader
        expr: max without (instance, pod) (blindspot_queue_leader) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Every blindspot process stands by for queue {{ $labels.queue }}.
          description: Run `blindspot status`, and check that Prometheus scrapes every process.

      - alert: BlindspotNoticesMissing
        expr: max without (instance, pod) (blindspot_queue_notices_arriving) == 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: Only sweeps watch queue {{ $labels.queue }}, so a hidden job is found later.
          description: "Run `blindspot install`, check `listen_url`, or set `notify: false`."

      - alert: BlindspotReloadRefused
        expr: blindspot_config_last_reload_successful == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: blindspot on {{ $labels.instance }} runs on an older config than its file.
          description: Its log says what is wrong with the file. A restart may fail on it.
