# For `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'tideline_longest_pending_seconds{job="t"}', values: 120x60}
      - {series: 'tideline_node_group_at_maximum{job="t", node_group="a"}', values: _x50 1x10}
      - {series: 'cluster_autoscaler_failed_scale_ups_total{job="t", reason="timeout"}', values: 2x60}
      - {series: 'cluster_autoscaler_last_activity{job="t", activity="mainSuccessful"}', values: 0+60x60}
      - {series: 'tideline_refused_writes_total{job="t", reason="other_cluster"}', values: 0x60}
      - {series: 'tideline_longest_owed_capacity_seconds{job="t"}', values: 0+60x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 1h, exp_samples: []}
  - name: nothing is
    interval: 1m
    input_series:
      - {series: 'tideline_longest_pending_seconds{job="t"}', values: 0+60x60}
      - {series: 'tideline_node_group_at_maximum{job="t", node_group="a"}', values: 1x60}
      - {series: 'cluster_autoscaler_failed_scale_ups_total{job="t", reason="timeout"}', values: 0x50 1x10}
      - {series: 'cluster_autoscaler_failed_scale_ups_total{job="t", reason="new"}', values: _x50 1x10}
      - {series: 'cluster_autoscaler_last_activity{job="t", activity="mainSuccessful"}', values: 600x60}
      - {series: 'tideline_refused_writes_total{job="t", reason="other_cluster"}', values: 0x50 1x10}
      - {series: 'tideline_longest_owed_capacity_seconds{job="t"}', values: 20000+60x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="TidelinePodsPendingTooLong"}', value: 1}
          - {labels: '{alertname="TidelineGroupAtMaximum"}', value: 1}
          - {labels: '{alertname="TidelineScaleUpsFailing"}', value: 2}
          - {labels: '{alertname="TidelineWriteRefused"}', value: 1}
          - {labels: '{alertname="TidelineCapacityOwed"}', value: 1}
          - {labels: '{alertname="TidelineLoopStalled"}', value: 1}
  - name: it is not running
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TidelineLoopStalled"}', value: 1}
