# A Prometheus rule file. For the Prometheus Operator, it is the `spec` of a PrometheusRule.
groups:
  - name: tideline
    rules:
      - alert: TidelinePodsPendingTooLong
        expr: max by (job) (tideline_longest_pending_seconds) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: A pod has been unschedulable for over 15 minutes. Run `tideline plan` to see which, and why.
      - alert: TidelineGroupAtMaximum
        expr: max by (job, node_group) (tideline_node_group_at_maximum) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.node_group }} is at its maximum size. Raise its MaxSize if it should grow.
      - alert: TidelineScaleUpsFailing
        # The second half sees a series whose first sample is a failure.
        expr: |
          sum by (job, reason) (
            increase(cluster_autoscaler_failed_scale_ups_total[30m]) > 0
            or cluster_autoscaler_failed_scale_ups_total > 0 unless cluster_autoscaler_failed_scale_ups_total offset 30m
          )
        labels: {severity: warning}
        annotations:
          summary: A scale-up has failed ({{ $labels.reason }}). Run `tideline doctor` for AWS's message.
      - alert: TidelineWriteRefused
        expr: sum by (job, reason) (increase(tideline_refused_writes_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Tideline has refused a write to a group ({{ $labels.reason }}). Run `tideline doctor` to see which.
      - alert: TidelineCapacityOwed
        expr: max by (job) (tideline_longest_owed_capacity_seconds) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: A group's launches have failed for six hours, and AWS may suspend it after a day. Run `tideline doctor`.
      - alert: TidelineLoopStalled
        expr: |
          time() - max by (job) (cluster_autoscaler_last_activity{activity="mainSuccessful"}) > 5 * 60
          or absent(cluster_autoscaler_last_activity{activity="mainSuccessful"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Tideline is not scanning, so nothing is scaled. See its log and /health-check.
