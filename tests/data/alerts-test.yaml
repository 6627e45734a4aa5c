# For `promtool test rules`. Each test is one Prometheus. Where an alert must not hide behind something healthy, the
# two share every label that they could share.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: all is well, with a standby, a rollout, and a dry run and a Cluster Autoscaler that are both in trouble
    interval: 1m
    input_series:
      # The first pod leads until the second replaces it. Prometheus copies the pods' labels to their series.
      - {series: 'tideline_leader{cluster="a", instance="1", pod="old", node="x", pod_template_hash="1", app_kubernetes_io_version="1", dry_run="false"}', values: 1x20 stale}
      - {series: 'cluster_autoscaler_last_activity{cluster="a", instance="1", pod="old", node="x", pod_template_hash="1", app_kubernetes_io_version="1", activity="mainSuccessful"}', values: 0+60x20 stale}
      - {series: 'tideline_leader{cluster="a", instance="2", pod="new", node="y", pod_template_hash="2", app_kubernetes_io_version="2", dry_run="false"}', values: _x18 0x4 1x40}
      - {series: 'cluster_autoscaler_last_activity{cluster="a", instance="2", pod="new", node="y", pod_template_hash="2", app_kubernetes_io_version="2", activity="mainSuccessful"}', values: _x24 1440+60x40}
      - {series: 'tideline_leader{cluster="a", instance="3", pod="standby", dry_run="false"}', values: 0x60}
      # Troubles that are too short or too old.
      - {series: 'tideline_leader{cluster="b", instance="1", dry_run="false"}', values: 1x60}
      - {series: 'cluster_autoscaler_last_activity{cluster="b", instance="1", activity="mainSuccessful"}', values: 0+60x60}
      - {series: 'tideline_longest_pending_seconds{cluster="b", instance="1"}', values: 120x60}
      - {series: 'tideline_node_group_at_maximum{cluster="b", instance="1", node_group="g"}', values: _x50 1x10}
      - {series: 'tideline_node_group_last_failed_scale_up_timestamp_seconds{cluster="b", instance="1", node_group="g", reason="timeout"}', values: -1800x60}
      - {series: 'tideline_node_group_last_refused_write_timestamp_seconds{cluster="b", instance="1", node_group="g", reason="other_cluster"}', values: -3600x60}
      - {series: 'tideline_node_group_owed_capacity_seconds{cluster="b", instance="1", node_group="g"}', values: 0+60x60}
      # A dry run.
      - {series: 'tideline_leader{cluster="b", instance="dry", dry_run="true"}', values: 0x60}
      - {series: 'cluster_autoscaler_last_activity{cluster="b", instance="dry", activity="mainSuccessful"}', values: 0x60}
      - {series: 'tideline_longest_pending_seconds{cluster="b", instance="dry"}', values: 9000x60}
      - {series: 'tideline_node_group_at_maximum{cluster="b", instance="dry", node_group="g"}', values: 1x60}
      - {series: 'tideline_node_group_last_failed_scale_up_timestamp_seconds{cluster="b", instance="dry", node_group="g", reason="timeout"}', values: 0+60x60}
      - {series: 'tideline_node_group_last_refused_write_timestamp_seconds{cluster="b", instance="dry", node_group="g", reason="other_cluster"}', values: 0+60x60}
      - {series: 'tideline_node_group_owed_capacity_seconds{cluster="b", instance="dry", node_group="g"}', values: 90000x60}
      # Cluster Autoscaler.
      - {series: 'cluster_autoscaler_last_activity{cluster="c", instance="ca", activity="mainSuccessful"}', values: 0x60}
      - {series: 'cluster_autoscaler_failed_scale_ups_total{cluster="c", instance="ca", reason="timeout"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a blocked reservation and a failing signal are reported, but not a short failure, nor what a dry run sees
    interval: 1m
    input_series:
      - {series: 'tideline_leader{cluster="a", instance="1", dry_run="false"}', values: 1x20}
      - {series: 'tideline_reservations{cluster="a", instance="1", state="blocked"}', values: 1x20}
      - {series: 'tideline_signal_failing{cluster="a", instance="1", signal="1", resource="cpu"}', values: 0x17 1x3}
      - {series: 'tideline_leader{cluster="b", instance="1", dry_run="false"}', values: 1x20}
      - {series: 'tideline_reservations{cluster="b", instance="1", state="in_force"}', values: 2x20}
      - {series: 'tideline_signal_failing{cluster="b", instance="1", signal="2", resource="gpu", node_group="gpus"}', values: 1x20}
      - {series: 'tideline_leader{cluster="c", instance="dry", dry_run="true"}', values: 0x20}
      - {series: 'tideline_reservations{cluster="c", instance="dry", state="blocked"}', values: 1x20}
      - {series: 'tideline_signal_failing{cluster="c", instance="dry", signal="1", resource="cpu"}', values: 1x20}
    alert_rule_test:
      - alertname: TidelineReservationBlocked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: A reservation cannot be met in full. Run `tideline status` to see which, and why.
      - alertname: TidelineSignalFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {cluster: b, signal: "2", resource: gpu, node_group: gpus, severity: warning}
            exp_annotations:
              summary: Signal 2 holds no nodes, as it cannot be read. Run `tideline status` to see why.

  - name: a long pause is reported across a change of leader, but not one that has ended, nor what a dry run sees
    interval: 1m
    input_series:
      - {series: 'tideline_leader{cluster="a", instance="1", dry_run="false"}', values: 1x200 stale}
      - {series: 'tideline_paused{cluster="a", instance="1", scope="scale-down"}', values: 1x200 stale}
      - {series: 'tideline_leader{cluster="a", instance="2", dry_run="false"}', values: _x203 1x200}
      - {series: 'tideline_paused{cluster="a", instance="2", scope="scale-down"}', values: _x203 1x200}
      - {series: 'tideline_paused{cluster="a", instance="2", scope="all", node_group="recent"}', values: _x300 1x100}
      - {series: 'tideline_malformed_controls{cluster="a", instance="2"}', values: _x203 0x200}
      - {series: 'tideline_leader{cluster="b", instance="1", dry_run="false"}', values: 1x400}
      - {series: 'tideline_paused{cluster="b", instance="1", scope="all", node_group="spot"}', values: 1x400}
      - {series: 'tideline_paused{cluster="b", instance="1", scope="all", node_group="resumed"}', values: 1x380 stale}
      - {series: 'tideline_malformed_controls{cluster="b", instance="1"}', values: 0x380 1x20}
      - {series: 'tideline_leader{cluster="c", instance="dry", dry_run="true"}', values: 0x400}
      - {series: 'tideline_paused{cluster="c", instance="dry", scope="all"}', values: 1x400}
      - {series: 'tideline_malformed_controls{cluster="c", instance="dry"}', values: 1x400}
    alert_rule_test:
      - alertname: TidelinePausedTooLong
        eval_time: 6h30m
        exp_alerts:
          - exp_labels: {cluster: a, scope: scale-down, severity: warning}
            exp_annotations:
              summary: >-
                A pause (scale-down) has held in the whole cluster for six hours.
                Run `tideline status` to see who asked, and `tideline resume` to end it.
          - exp_labels: {cluster: b, scope: all, node_group: spot, severity: warning}
            exp_annotations:
              summary: >-
                A pause (all) has held in group spot for six hours.
                Run `tideline status` to see who asked, and `tideline resume` to end it.
      - alertname: TidelineControlMalformed
        eval_time: 6h30m
        exp_alerts:
          - exp_labels: {cluster: b, severity: warning}
            exp_annotations:
              summary: >-
                An entry of ConfigMap tideline-controls cannot be read. Run `tideline doctor` to see which, and why.

  - name: each warning keeps its cluster's labels, whatever they are called, and names its group
    interval: 1m
    input_series:
      - {series: 'tideline_leader{eks="a", region="r", instance="1", pod="p", dry_run="false"}', values: 1x60}
      - {series: 'tideline_longest_pending_seconds{eks="a", region="r", instance="1", pod="p"}', values: 0+60x60}
      - {series: 'tideline_node_group_at_maximum{eks="a", region="r", instance="1", pod="p", node_group="full"}', values: 1x60}
      - {series: 'tideline_node_group_last_failed_scale_up_timestamp_seconds{eks="a", region="r", instance="1", pod="p", node_group="spot", reason="timeout"}', values: _x50 3000x10}
      - {series: 'tideline_node_group_last_refused_write_timestamp_seconds{eks="a", region="r", instance="1", pod="p", node_group="theirs", reason="other_cluster"}', values: _x10 600x50}
      - {series: 'tideline_node_group_owed_capacity_seconds{eks="a", region="r", instance="1", pod="p", node_group="gpu"}', values: 20000+60x60}
      # This cluster has the same addresses and groups, and only one trouble. Its leader is replaced meanwhile.
      - {series: 'tideline_leader{eks="b", region="r", instance="1", pod="p", dry_run="false"}', values: 1x52 stale}
      - {series: 'tideline_longest_pending_seconds{eks="b", region="r", instance="1", pod="p"}', values: 0x52 stale}
      - {series: 'tideline_node_group_last_failed_scale_up_timestamp_seconds{eks="b", region="r", instance="1", pod="p", node_group="spot", reason="timeout"}', values: _x45 2700x7 stale}
      - {series: 'tideline_leader{eks="b", region="r", instance="2", pod="q", dry_run="false"}', values: _x53 1x7}
    alert_rule_test:
      - alertname: TidelinePodsPendingTooLong
        eval_time: 1h
        exp_alerts:
          - exp_labels: {eks: a, region: r, severity: warning}
            exp_annotations:
              summary: A pod has been unschedulable for over 15 minutes. Run `tideline plan` to see which, and why.
      - alertname: TidelineGroupAtMaximum
        eval_time: 1h
        exp_alerts:
          - exp_labels: {eks: a, region: r, node_group: full, severity: warning}
            exp_annotations:
              summary: Group full is at its maximum size. Raise its MaxSize if it should grow.
      - alertname: TidelineScaleUpsFailing
        eval_time: 1h
        exp_alerts:
          - exp_labels: {eks: a, region: r, node_group: spot, reason: timeout, severity: warning}
            exp_annotations: &failed
              summary: A scale-up of group spot has failed (timeout). Run `tideline doctor` for AWS's message.
          - exp_labels: {eks: b, region: r, node_group: spot, reason: timeout, severity: warning}
            exp_annotations: *failed
      - alertname: TidelineWriteRefused
        eval_time: 1h
        exp_alerts:
          - exp_labels: {eks: a, region: r, node_group: theirs, reason: other_cluster, severity: warning}
            exp_annotations:
              summary: Tideline has refused a write to group theirs (other_cluster). Run `tideline doctor` for the fix.
      - alertname: TidelineCapacityOwed
        eval_time: 1h
        exp_alerts:
          - exp_labels: {eks: a, region: r, node_group: gpu, severity: warning}
            exp_annotations:
              summary: >-
                Launches in group gpu have failed for six hours, and AWS may suspend it after a day.
                Run `tideline doctor`.

  - name: nothing that is healthy hides a cluster that is not scanned
    interval: 1m
    input_series:
      - {series: 'tideline_leader{cluster="healthy", job="t", instance="1", dry_run="false"}', values: 1x60}
      - {series: 'cluster_autoscaler_last_activity{cluster="healthy", job="t", instance="1", activity="mainSuccessful"}', values: 0+60x60}
      # A leader that stalls, beside a standby, a healthy dry run and a healthy Cluster Autoscaler.
      - {series: 'tideline_leader{cluster="stalled", job="t", instance="1", dry_run="false"}', values: 1x60}
      - {series: 'cluster_autoscaler_last_activity{cluster="stalled", job="t", instance="1", activity="mainSuccessful"}', values: 0+60x10 600x50}
      - {series: 'cluster_autoscaler_last_activity{cluster="stalled", job="t", instance="1", activity="main"}', values: 0+60x60}
      - {series: 'tideline_leader{cluster="stalled", job="t", instance="2", dry_run="false"}', values: 0x60}
      - {series: 'tideline_leader{cluster="stalled", job="t", instance="dry", dry_run="true"}', values: 0x60}
      - {series: 'cluster_autoscaler_last_activity{cluster="stalled", job="t", instance="dry", activity="mainSuccessful"}', values: 0+60x60}
      - {series: 'cluster_autoscaler_last_activity{cluster="stalled", job="t", instance="ca", activity="mainSuccessful"}', values: 0+60x60}
      # The target vanishes, and a dry run and Cluster Autoscaler go on.
      - {series: 'tideline_leader{cluster="vanished", job="t", instance="1", dry_run="false"}', values: 1x10 stale}
      - {series: 'cluster_autoscaler_last_activity{cluster="vanished", job="t", instance="1", activity="mainSuccessful"}', values: 0+60x10 stale}
      - {series: 'tideline_leader{cluster="vanished", job="t", instance="dry", dry_run="true"}', values: 0x60}
      - {series: 'cluster_autoscaler_last_activity{cluster="vanished", job="t", instance="dry", activity="mainSuccessful"}', values: 0+60x60}
      - {series: 'cluster_autoscaler_last_activity{cluster="vanished", job="t", instance="ca", activity="mainSuccessful"}', values: 0+60x60}
      # Two standbys, and no leader.
      - {series: 'tideline_leader{cluster="leaderless", job="t", instance="1", dry_run="false"}', values: 0x60}
      - {series: 'tideline_leader{cluster="leaderless", job="t", instance="2", dry_run="false"}', values: 0x60}
      # A leader that is killed every few minutes, before its first scan.
      - {series: 'tideline_leader{cluster="crashing", job="t", instance="1", dry_run="false"}', values: 1 1 stale 0 1 1 stale 0 1 1 stale 0 1 1 stale 0 1 1 stale 0 1 1 stale 0 1 1}
    promql_expr_test:
      # The stalled leader has five minutes more than the other three.
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: [{labels: '{}', value: 3}]}
    alert_rule_test:
      - alertname: TidelineLoopStalled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: stalled, job: t, severity: critical}
            exp_annotations: &stalled
              summary: &summary Tideline is not scanning, so nothing is scaled. See its log and /health-check.
              description: The leader has stopped completing scans.
          - exp_labels: {cluster: vanished, job: t, severity: critical}
            exp_annotations: &missing
              summary: *summary
              description: No replica is scraped, none holds the Lease, or the leader has not completed its first scan.
          - {exp_labels: {cluster: leaderless, job: t, severity: critical}, exp_annotations: *missing}
          - {exp_labels: {cluster: crashing, job: t, severity: critical}, exp_annotations: *missing}

  - name: a stall shows even if only the addresses tell two clusters apart
    interval: 1m
    input_series:
      - {series: 'tideline_leader{job="t", instance="1", dry_run="false"}', values: 1x20}
      - {series: 'cluster_autoscaler_last_activity{job="t", instance="1", activity="mainSuccessful"}', values: 0+60x20}
      - {series: 'tideline_leader{job="t", instance="2", dry_run="false"}', values: 1x20}
      - {series: 'cluster_autoscaler_last_activity{job="t", instance="2", activity="mainSuccessful"}', values: 0x20}
    alert_rule_test:
      - alertname: TidelineLoopStalled
        eval_time: 20m
        exp_alerts: [{exp_labels: {job: t, severity: critical}, exp_annotations: *stalled}]

  - name: Tideline was never scraped, and Cluster Autoscaler is
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_last_activity{job="t", activity="mainSuccessful"}', values: 0+60x10}
    alert_rule_test:
      - alertname: TidelineLoopStalled
        eval_time: 10m
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *missing}]

  - name: a trial, in which only a dry run exists, pages nobody
    interval: 1m
    input_series:
      - {series: 'tideline_leader{job="t", dry_run="true"}', values: 0x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
