global: {scrape_interval: {{.Interval}}, evaluation_interval: {{.Interval}}}
rule_files: [rules.yml]
scrape_configs:
- job_name: sql
  static_configs: [{targets: ["{{.Exporter}}"]}]
alerting:
  alertmanagers:
  - static_configs: [{targets: ["{{.Alertmanager}}"]}]
