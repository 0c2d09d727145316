route: {receiver: slack, group_wait: 0s, group_interval: {{.Interval}}}
receivers:
- name: slack
  slack_configs: [{api_url: "{{.Slack}}", send_resolved: true}]
