groups:
- name: queue
  rules:
  - alert: HiddenJobs
    expr: sum(sql_pending{user="watcher"}) - sum(sql_pending{user="worker"}) > 0
