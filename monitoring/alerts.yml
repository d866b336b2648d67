# Prometheus alert rules for Tiderace. docs/monitoring.md explains them, and alerts.test.yml tests them.
#
# `k8s_cluster` and `tidb_cluster` keep the clusters of one Prometheus apart. Neither has to exist.
groups:
  - name: tiderace-changefeeds
    rules:
      - alert: ChangefeedFailed
        expr: max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_status) == 2
        labels: { level: critical }
        annotations:
          summary: "{{ $labels.changefeed }} has failed, and is not retried"
          description: "`cdc cli changefeed why -c {{ $labels.changefeed }}` gives the cause. Resume it before gc-ttl ends."

      - alert: ChangefeedWarning
        expr: max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_status) == 6
        for: 2m
        labels: { level: warning }
        annotations:
          summary: "{{ $labels.changefeed }} is being retried, or is held up"
          description: "`cdc cli changefeed why -c {{ $labels.changefeed }}` gives the cause."

      # The next three leave out a changefeed whose snapshot gets further, since its checkpoint waits for that. It has to
      # be normal too: one that keeps failing looks like that at the start of each retry.
      #
      # This one goes by the checkpoint, so it also fires for a changefeed that no node has taken up.
      - alert: ChangefeedStuck
        expr: >
          max by (k8s_cluster, tidb_cluster, namespace, changefeed) (changes(ticdc_owner_checkpoint_ts[3m])) == 0
          and max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_status) != 2
          and max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_checkpoint_ts)
          unless (
            max by (k8s_cluster, tidb_cluster, namespace, changefeed) (tiderace_changefeed_copying)
            and max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_status) == 0
          )
        for: 2m
        labels: { level: critical }
        annotations:
          summary: "The checkpoint of {{ $labels.changefeed }} stands still"
          description: "`cdc cli changefeed why -c {{ $labels.changefeed }}` names what holds it."

      - alert: ChangefeedCheckpointLag
        expr: >
          max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_checkpoint_ts_lag) > 600
          unless (
            max by (k8s_cluster, tidb_cluster, namespace, changefeed) (tiderace_changefeed_copying)
            and max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_status) == 0
          )
        for: 1m
        labels: { level: critical }
        annotations:
          summary: "The downstream of {{ $labels.changefeed }} is {{ $value | humanizeDuration }} behind"
          description: "If the resolved ts is current, the sink is the slow part."

      - alert: ChangefeedResolvedLag
        expr: >
          max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_resolved_ts_lag) > 300
          unless (
            max by (k8s_cluster, tidb_cluster, namespace, changefeed) (tiderace_changefeed_copying)
            and max by (k8s_cluster, tidb_cluster, namespace, changefeed) (ticdc_owner_status) == 0
          )
        for: 1m
        labels: { level: critical }
        annotations:
          summary: "{{ $labels.changefeed }} gets its changes {{ $value | humanizeDuration }} late"
          description: "If the event store lags too, look at TiKV. If not, the changefeed waits for its sink or a DDL."

      - alert: SinkErrors
        expr: sum by (k8s_cluster, tidb_cluster, namespace, changefeed) (increase(ticdc_sink_execution_error[5m])) > 0
        labels: { level: warning }
        annotations:
          summary: "Writes of {{ $labels.changefeed }} have failed in the last 5 minutes"
          description: "The log of its nodes has the downstream's answers."

  - name: tiderace-nodes
    rules:
      # A cluster whose nodes are all gone is known by its past for a day. After that, only the absence of all is noticed.
      - alert: NoCoordinator
        expr: >
          sum by (k8s_cluster, tidb_cluster) (rate(ticdc_owner_ownership_counter[2m])) < 0.5
          or (
            count by (k8s_cluster, tidb_cluster) (last_over_time(ticdc_owner_ownership_counter[1d]))
            unless count by (k8s_cluster, tidb_cluster) (ticdc_owner_ownership_counter)
          )
          or absent_over_time(ticdc_owner_ownership_counter[1d])
        for: 2m
        labels: { level: critical }
        annotations:
          summary: "No node is the coordinator"
          description: "No changefeed is started or reported, and GC is not held. Check that the nodes run and reach PD."

      - alert: SeveralCoordinators
        expr: sum by (k8s_cluster, tidb_cluster) (rate(ticdc_owner_ownership_counter[2m])) > 1.5
        for: 2m
        labels: { level: warning }
        annotations:
          summary: "More than one node is a coordinator"
          description: "Check that all nodes have the same --pd and --cluster-id."

      # Whatever its job is called, a target is one of ours if it has had the build info.
      - alert: NodeDown
        expr: up == 0 and on (job, instance) last_over_time(ticdc_server_build_info[1d])
        for: 2m
        labels: { level: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "If its lease has run out, the other nodes have its work."

      - alert: NodeMemoryHigh
        expr: go_memstats_heap_alloc_bytes > 1e10 and on (job, instance) ticdc_server_build_info
        for: 2m
        labels: { level: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanize }}B of memory"
          description: "Raise this rule's threshold if the node's memory budget allows that much."

  # These read TiKV's own metrics.
  - name: tiderace-tikv
    rules:
      - alert: TikvResolvedTsStalled
        expr: >
          changes(tikv_cdc_min_resolved_ts[2m]) == 0
          and on (job, instance) tikv_cdc_region_resolve_status{status="resolved"} > 0
        for: 1m
        labels: { level: warning }
        annotations:
          summary: "The resolved ts of {{ $labels.instance }} stands still"
          description: "A long transaction or a region without a leader holds every changefeed that reads it."

      - alert: TikvScanSlow
        expr: >
          histogram_quantile(0.9, sum by (job, instance, le) (rate(tikv_cdc_scan_duration_seconds_bucket[5m]))) > 600
        for: 1m
        labels: { level: warning }
        annotations:
          summary: "{{ $labels.instance }} takes over 10 minutes to scan a region"
          description: "Changefeeds that start or move wait for these scans."
