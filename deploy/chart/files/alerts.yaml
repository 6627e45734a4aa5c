# A Prometheus rule file. For the Prometheus Operator, it is the `spec` of a PrometheusRule.
#
# The rules drop the labels that tell replicas apart and keep all others, so a cluster's label may have any name.
# Neither a dry run nor Cluster Autoscaler raises an alert or hides one.
groups:
  - name: tideline
    rules:
      - alert: TidelinePodsPendingTooLong
        expr: |
          max without (instance, pod) (
            tideline_longest_pending_seconds > 15 * 60
            and ignoring (dry_run) tideline_leader == 1
          )
        labels: {severity: warning}
        annotations:
          summary: A pod has been unschedulable for over 15 minutes. Run `tideline plan` to see which, and why.
      - alert: TidelineGroupAtMaximum
        expr: |
          max without (instance, pod) (
            tideline_node_group_at_maximum > 0
            and ignoring (node_group, dry_run) tideline_leader == 1
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.node_group }} is at its maximum size. Raise its MaxSize if it should grow.
      - alert: TidelineScaleUpsFailing
        # This rule and the next look back, because a new leader does not know what the last one saw.
        expr: |
          time() - max without (instance, pod) (
            last_over_time(tideline_node_group_last_failed_scale_up_timestamp_seconds[30m])
            and ignoring (node_group, reason, dry_run) last_over_time(tideline_leader{dry_run="false"}[30m])
          ) < 30 * 60
        labels: {severity: warning}
        annotations:
          summary: >-
            A scale-up of group {{ $labels.node_group }} has failed ({{ $labels.reason }}).
            Run `tideline doctor` for AWS's message.
      - alert: TidelineWriteRefused
        expr: |
          time() - max without (instance, pod) (
            last_over_time(tideline_node_group_last_refused_write_timestamp_seconds[1h])
            and ignoring (node_group, reason, dry_run) last_over_time(tideline_leader{dry_run="false"}[1h])
          ) < 3600
        labels: {severity: warning}
        annotations:
          summary: >-
            Tideline has refused a write to group {{ $labels.node_group }} ({{ $labels.reason }}).
            Run `tideline doctor` for the fix.
      - alert: TidelineCapacityOwed
        expr: |
          max without (instance, pod) (
            tideline_node_group_owed_capacity_seconds > 6 * 3600
            and ignoring (node_group, dry_run) tideline_leader == 1
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            Launches in group {{ $labels.node_group }} have failed for six hours, and AWS may suspend it after a day.
            Run `tideline doctor`.
      - alert: TidelinePausedTooLong
        # The rule looks back, so that a change of leader does not restart the six hours.
        expr: |
          max without (instance, pod) (
            last_over_time(tideline_paused[5m])
            and ignoring (scope, node_group, dry_run) last_over_time(tideline_leader{dry_run="false"}[5m])
          )
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: >-
            A pause ({{ $labels.scope }}) has held in {{ with $labels.node_group }}group {{ . }}{{ else }}the whole
            cluster{{ end }} for six hours. Run `tideline status` to see who asked, and `tideline resume` to end it.
      - alert: TidelineControlMalformed
        expr: |
          max without (instance, pod) (
            tideline_malformed_controls > 0
            and ignoring (dry_run) tideline_leader == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An entry of ConfigMap tideline-controls cannot be read. Run `tideline doctor` to see which, and why.
      - alert: TidelineReservationBlocked
        expr: |
          max without (instance, pod, state) (
            tideline_reservations{state="blocked"} > 0
            and ignoring (state, dry_run) tideline_leader == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A reservation cannot be met in full. Run `tideline status` to see which, and why.
      - alert: TidelineSignalFailing
        expr: |
          max without (instance, pod) (
            tideline_signal_failing == 1
            and ignoring (signal, resource, node_group, dry_run) tideline_leader == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Signal {{ $labels.signal }} holds no nodes, as it cannot be read. Run `tideline status` to see why.
      - alert: TidelineLoopStalled
        # A leader scores 1 if it has scanned in the last five minutes, and 2 if its last scan is older. Every replica
        # that was seen in the last day scores 0. An installation is well if its highest score is 1.
        #
        # The list must have each label that differs between your replicas or changes in a rollout. Otherwise a standby
        # or a replaced pod counts as an installation of its own, and raises the alert.
        expr: |
          max without (
            activity, dry_run,
            instance, pod, pod_name, pod_ip, pod_template_hash, node, node_name, prometheus_replica,
            kubernetes_pod_name, kubernetes_node, app_kubernetes_io_version, helm_sh_chart,
            k8s_pod_name, k8s_pod_uid, k8s_node_name, k8s_replicaset_name, service_instance_id
          ) (
            (
              1 + (time() - cluster_autoscaler_last_activity{activity="mainSuccessful"} > bool 5 * 60)
              and ignoring (activity, dry_run) tideline_leader == 1
            )
            or 0 * last_over_time(tideline_leader{dry_run="false"}[1d])
          ) != 1
          or 0 * absent_over_time(tideline_leader[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Tideline is not scanning, so nothing is scaled. See its log and /health-check.
          description: >-
            {{ if eq $value 2.0 }}The leader has stopped completing scans.{{ else }}No replica is scraped, none holds
            the Lease, or the leader has not completed its first scan.{{ end }}
