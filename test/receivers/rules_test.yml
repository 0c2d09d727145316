rule_files: [../../deploy/prometheus-rules.yml]
evaluation_interval: 1m

tests:
  - name: a failover and a change from partial to blind keep one alert
    interval: 1m
    input_series:
      - {series: 'blindspot_healthy{job="b", instance="1"}', values: 1 1 1 stale}
      - {series: 'blindspot_healthy{job="b", instance="2"}', values: 1x20}
      - {series: 'blindspot_queue_state{job="b", instance="1", queue="jobs", state="partial"}', values: 0 1 1 stale}
      - {series: 'blindspot_queue_state{job="b", instance="2", queue="jobs", state="blind"}', values: _ _ _ 1 1 0x15}
      - {series: 'blindspot_queue_state{job="b", instance="2", queue="mail", state="unknown"}', values: _ _ _ 1 0x16}
      - {series: 'blindspot_queue_leader{job="b", instance="1", queue="jobs"}', values: 1 1 1 stale}
      - {series: 'blindspot_queue_leader{job="b", instance="2", queue="jobs"}', values: 0 0 0 1x17}
    promql_expr_test:
      - {expr: &firing 'ALERTS{alertstate="firing"}', eval_time: 0m, exp_samples: []}
      - expr: *firing
        eval_time: 1m
        exp_samples: &hidden
          - {labels: 'ALERTS{alertname="BlindspotJobsHidden", alertstate="firing", job="b", queue="jobs", severity="critical"}', value: 1}
      - {expr: *firing, eval_time: 3m, exp_samples: *hidden}
      - {expr: *firing, eval_time: 6m, exp_samples: []}

  - name: each lasting fault fires
    interval: 1m
    input_series:
      - {series: 'blindspot_healthy{job="b", environment="production"}', values: 0x20}
      - {series: 'blindspot_healthy{job="b", environment="staging"}', values: 1 stale}
      - {series: 'blindspot_config_last_reload_successful{job="b"}', values: 0x20}
      - {series: 'blindspot_queue_state{queue="a", state="stalled"}', values: 1x20}
      - {series: 'blindspot_queue_state{queue="b", state="unknown"}', values: 1x20}
      - {series: 'blindspot_queue_leader{queue="c"}', values: 0x20}
      - {series: 'blindspot_queue_notices_arriving{queue="d"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, queue, environment) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BlindspotUnhealthy", environment="production"}', value: 1}
          - {labels: '{alertname="BlindspotDown", environment="staging"}', value: 1}
          - {labels: '{alertname="BlindspotReloadRefused"}', value: 1}
          - {labels: '{alertname="BlindspotQueueStalled", queue="a"}', value: 1}
          - {labels: '{alertname="BlindspotQueueUnknown", queue="b"}', value: 1}
          - {labels: '{alertname="BlindspotQueueWithoutLeader", queue="c"}', value: 1}
          - {labels: '{alertname="BlindspotNoticesMissing", queue="d"}', value: 1}

  - name: the only deployment stays down
    interval: 1m
    input_series:
      - {series: 'blindspot_healthy{job="b"}', values: 1 stale}
    promql_expr_test:
      - {expr: &down 'count(ALERTS{alertstate="firing", alertname="BlindspotDown"})', eval_time: 5m, exp_samples: &one [{labels: '{}', value: 1}]}
      - {expr: *down, eval_time: 3h, exp_samples: *one}
