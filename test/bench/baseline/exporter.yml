jobs:
- name: queue
  interval: {{.Interval}}
  connections: ["{{.Watcher}}", "{{.Worker}}"]
  queries:
  - name: pending
    help: Pending jobs that this login sees.
    values: [count]
    query: SELECT count(*)::float AS count FROM {{.Table}} WHERE status = 'pending'
