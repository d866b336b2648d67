# promtool test rules monitoring/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: states
    interval: 30s
    input_series:
      - { series: 'ticdc_owner_status{changefeed="normal"}', values: 0x20 }
      - { series: 'ticdc_owner_status{changefeed="paused"}', values: 3x20 }
      - { series: 'ticdc_owner_status{changefeed="finished"}', values: 4x20 }
      - { series: 'ticdc_owner_status{changefeed="blip"}', values: 0x5 6x2 0x11 }
      - { series: 'ticdc_owner_status{changefeed="failed"}', values: 0 2x9 0x9 }
      # The coordinator changes, and the wait goes on.
      - { series: 'ticdc_owner_status{changefeed="retried", instance="a"}', values: 0x3 6x2 stale }
      - { series: 'ticdc_owner_status{changefeed="retried", instance="b"}', values: _x7 6x4 0x8 }
    alert_rule_test:
      - { eval_time: 0m, alertname: ChangefeedFailed }
      - eval_time: 4m
        alertname: ChangefeedFailed
        exp_alerts:
          - exp_labels: { level: critical, changefeed: failed }
            exp_annotations:
              summary: failed has failed, and is not retried
              description: "`cdc cli changefeed why -c failed` gives the cause. Resume it before gc-ttl ends."
      - { eval_time: 8m, alertname: ChangefeedFailed }
      - { eval_time: 3m, alertname: ChangefeedWarning }
      - eval_time: 4m
        alertname: ChangefeedWarning
        exp_alerts:
          - exp_labels: { level: warning, changefeed: retried }
            exp_annotations:
              summary: retried is being retried, or is held up
              description: "`cdc cli changefeed why -c retried` gives the cause."
      - { eval_time: 8m, alertname: ChangefeedWarning }

  - name: a checkpoint that stands still
    interval: 30s
    input_series:
      - { series: 'ticdc_owner_status{changefeed="moving"}', values: 0x30 }
      - { series: 'ticdc_owner_checkpoint_ts{changefeed="moving"}', values: 0+30000x30 }
      - { series: 'ticdc_owner_status{changefeed="failed"}', values: 2x30 }
      - { series: 'ticdc_owner_checkpoint_ts{changefeed="failed"}', values: 5x30 }
      - { series: 'ticdc_owner_status{changefeed="paused"}', values: 0 3x29 }
      - { series: 'ticdc_owner_checkpoint_ts{changefeed="paused"}', values: 5 stale }
      - { series: 'ticdc_owner_status{changefeed="stuck"}', values: 0x30 }
      - { series: 'ticdc_owner_checkpoint_ts{changefeed="stuck"}', values: 0 1 2x18 3+1x9 }
    alert_rule_test:
      - { eval_time: 2m30s, alertname: ChangefeedStuck }
      - { eval_time: 5m, alertname: ChangefeedStuck }
      - eval_time: 6m30s
        alertname: ChangefeedStuck
        exp_alerts:
          - exp_labels: { level: critical, changefeed: stuck }
            exp_annotations:
              summary: The checkpoint of stuck stands still
              description: "`cdc cli changefeed why -c stuck` names what holds it."
      - { eval_time: 11m, alertname: ChangefeedStuck }

  - name: lags
    interval: 1m
    input_series:
      - { series: 'ticdc_owner_checkpoint_ts_lag{changefeed="near"}', values: 600x12 }
      - { series: 'ticdc_owner_checkpoint_ts_lag{changefeed="far"}', values: 0+60x12 }
      - { series: 'ticdc_owner_resolved_ts_lag{changefeed="near"}', values: 300x12 }
      - { series: 'ticdc_owner_resolved_ts_lag{changefeed="far"}', values: 0+60x12 }
    alert_rule_test:
      - { eval_time: 11m, alertname: ChangefeedCheckpointLag }
      - eval_time: 12m
        alertname: ChangefeedCheckpointLag
        exp_alerts:
          - exp_labels: { level: critical, changefeed: far }
            exp_annotations:
              summary: The downstream of far is 12m 0s behind
              description: If the resolved ts is current, the sink is the slow part.
      - { eval_time: 6m, alertname: ChangefeedResolvedLag }
      - eval_time: 7m
        alertname: ChangefeedResolvedLag
        exp_alerts:
          - exp_labels: { level: critical, changefeed: far }
            exp_annotations:
              summary: far gets its changes 7m 0s late
              description: If the event store lags too, look at TiKV. If not, the changefeed waits for its sink or a DDL.

  - name: snapshots
    interval: 1m
    input_series:
      - { series: 'ticdc_owner_status{changefeed="copying", instance="a"}', values: 0x20 }
      - { series: 'ticdc_owner_checkpoint_ts{changefeed="copying", instance="a"}', values: 5x20 }
      - { series: 'ticdc_owner_checkpoint_ts_lag{changefeed="copying", instance="a"}', values: 0+60x20 }
      - { series: 'ticdc_owner_resolved_ts_lag{changefeed="copying", instance="a"}', values: 0+60x20 }
      - { series: 'tiderace_changefeed_copying{changefeed="copying", instance="b"}', values: 1x20 }
      - { series: 'ticdc_owner_status{changefeed="blocked", instance="a"}', values: 0x20 }
      - { series: 'ticdc_owner_checkpoint_ts{changefeed="blocked", instance="a"}', values: 5x20 }
      - { series: 'ticdc_owner_checkpoint_ts_lag{changefeed="blocked", instance="a"}', values: 0+60x20 }
      - { series: 'ticdc_owner_resolved_ts_lag{changefeed="blocked", instance="a"}', values: 0+60x20 }
      - { series: 'tiderace_changefeed_copying{changefeed="blocked", instance="b"}', values: 1x13 stale }
      - { series: 'ticdc_owner_status{changefeed="retried", instance="a"}', values: 6x20 }
      - { series: 'ticdc_owner_checkpoint_ts{changefeed="retried", instance="a"}', values: 5x20 }
      - { series: 'ticdc_owner_checkpoint_ts_lag{changefeed="retried", instance="a"}', values: 0+60x20 }
      - { series: 'ticdc_owner_resolved_ts_lag{changefeed="retried", instance="a"}', values: 0+60x20 }
      - { series: 'tiderace_changefeed_copying{changefeed="retried", instance="b"}', values: 1x20 }
    promql_expr_test:
      - eval_time: 13m
        expr: &critical count by (alertname, changefeed) (ALERTS{alertstate="firing", level="critical", changefeed!=""})
        exp_samples:
          - { labels: '{alertname="ChangefeedStuck", changefeed="retried"}', value: 1 }
          - { labels: '{alertname="ChangefeedCheckpointLag", changefeed="retried"}', value: 1 }
          - { labels: '{alertname="ChangefeedResolvedLag", changefeed="retried"}', value: 1 }
      - eval_time: 17m
        expr: *critical
        exp_samples:
          - { labels: '{alertname="ChangefeedStuck", changefeed="blocked"}', value: 1 }
          - { labels: '{alertname="ChangefeedCheckpointLag", changefeed="blocked"}', value: 1 }
          - { labels: '{alertname="ChangefeedResolvedLag", changefeed="blocked"}', value: 1 }
          - { labels: '{alertname="ChangefeedStuck", changefeed="retried"}', value: 1 }
          - { labels: '{alertname="ChangefeedCheckpointLag", changefeed="retried"}', value: 1 }
          - { labels: '{alertname="ChangefeedResolvedLag", changefeed="retried"}', value: 1 }

  - name: sink errors
    interval: 1m
    input_series:
      - { series: 'ticdc_sink_execution_error{changefeed="once", event_type="dml"}', values: 0 0 1x10 }
      - { series: 'ticdc_sink_execution_error{changefeed="restarted", event_type="dml"}', values: 4 4 0x10 }
    alert_rule_test:
      - { eval_time: 1m, alertname: SinkErrors }
      - eval_time: 2m
        alertname: SinkErrors
        exp_alerts:
          - exp_labels: { level: warning, changefeed: once }
            exp_annotations:
              summary: Writes of once have failed in the last 5 minutes
              description: The log of its nodes has the downstream's answers.
      - { eval_time: 8m, alertname: SinkErrors }

  - name: coordinators
    interval: 30s
    input_series:
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="handover", instance="a"}', values: 0+30x6 180x13 }
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="handover", instance="b"}', values: 0x6 20+30x13 }
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="none", instance="c"}', values: 0+30x6 180x13 }
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="two", instance="d"}', values: 0+30x20 }
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="two", instance="e"}', values: 0x6 30+30x13 }
    alert_rule_test:
      - { eval_time: 5m, alertname: NoCoordinator }
      - { eval_time: 5m, alertname: SeveralCoordinators }
      - eval_time: 8m
        alertname: NoCoordinator
        exp_alerts:
          - exp_labels: { level: critical, tidb_cluster: none }
            exp_annotations: &no_coordinator
              summary: No node is the coordinator
              description: No changefeed is started or reported, and GC is not held. Check that the nodes run and reach PD.
      - eval_time: 8m
        alertname: SeveralCoordinators
        exp_alerts:
          - exp_labels: { level: warning, tidb_cluster: two }
            exp_annotations:
              summary: More than one node is a coordinator
              description: Check that all nodes have the same --pd and --cluster-id.

  - name: the only node dies
    interval: 1m
    input_series:
      - { series: 'ticdc_owner_ownership_counter{job="cdc", instance="a"}', values: 0+60x2 stale }
      - { series: 'ticdc_server_build_info{job="cdc", instance="a"}', values: 1x2 stale }
      - { series: 'up{job="cdc", instance="a"}', values: 1x2 0x17 }
      - { series: 'up{job="pd", instance="p"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 4m, alertname: NodeDown }
      - eval_time: 20m
        alertname: NodeDown
        exp_alerts:
          - exp_labels: { level: warning, job: cdc, instance: a }
            exp_annotations:
              summary: a does not answer
              description: If its lease has run out, the other nodes have its work.
      - { eval_time: 4m, alertname: NoCoordinator }
      - eval_time: 20m
        alertname: NoCoordinator
        exp_alerts: [{ exp_labels: { level: critical }, exp_annotations: *no_coordinator }]

  - name: one of two clusters dies
    interval: 1m
    input_series:
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="alive", instance="a"}', values: 0+60x20 }
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="alive", instance="gone"}', values: 0x2 stale }
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="dead", instance="b"}', values: 0+60x2 stale }
    alert_rule_test:
      - { eval_time: 4m, alertname: NoCoordinator }
      - eval_time: 20m
        alertname: NoCoordinator
        exp_alerts: &dead [{ exp_labels: { level: critical, tidb_cluster: dead }, exp_annotations: *no_coordinator }]

  - name: the only named cluster dies, and has one alert
    interval: 1m
    input_series:
      - { series: 'ticdc_owner_ownership_counter{tidb_cluster="dead", instance="b"}', values: 0+60x2 stale }
    alert_rule_test:
      - { eval_time: 20m, alertname: NoCoordinator, exp_alerts: *dead }

  - name: no node has ever answered
    alert_rule_test:
      - eval_time: 3m
        alertname: NoCoordinator
        exp_alerts: [{ exp_labels: { level: critical }, exp_annotations: *no_coordinator }]

  - name: memory
    interval: 1m
    input_series:
      - { series: 'ticdc_server_build_info{job="cdc", instance="a"}', values: 1x5 }
      - { series: 'go_memstats_heap_alloc_bytes{job="cdc", instance="a"}', values: 9000000000x2 12000000000x2 }
      - { series: 'go_memstats_heap_alloc_bytes{job="tidb", instance="t"}', values: 20000000000x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: NodeMemoryHigh }
      - eval_time: 5m
        alertname: NodeMemoryHigh
        exp_alerts:
          - exp_labels: { level: warning, job: cdc, instance: a }
            exp_annotations:
              summary: a uses 12GB of memory
              description: Raise this rule's threshold if the node's memory budget allows that much.

  - name: TiKV
    interval: 30s
    input_series:
      - { series: 'tikv_cdc_min_resolved_ts{instance="slow"}', values: 0+1x4 4x15 }
      - { series: 'tikv_cdc_region_resolve_status{instance="slow", status="resolved"}', values: 3x20 }
      - { series: 'tikv_cdc_min_resolved_ts{instance="unread"}', values: 0x20 }
      - { series: 'tikv_cdc_region_resolve_status{instance="unread", status="resolved"}', values: 0x20 }
      - { series: 'tikv_cdc_scan_duration_seconds_bucket{instance="slow", le="500"}', values: 0+1x6 6x13 }
      - { series: 'tikv_cdc_scan_duration_seconds_bucket{instance="slow", le="1000"}', values: 0+1x20 }
      - { series: 'tikv_cdc_scan_duration_seconds_bucket{instance="slow", le="+Inf"}', values: 0+1x20 }
    alert_rule_test:
      - { eval_time: 3m, alertname: TikvResolvedTsStalled }
      - eval_time: 6m
        alertname: TikvResolvedTsStalled
        exp_alerts:
          - exp_labels: { level: warning, instance: slow }
            exp_annotations:
              summary: The resolved ts of slow stands still
              description: A long transaction or a region without a leader holds every changefeed that reads it.
      - { eval_time: 3m, alertname: TikvScanSlow }
      - eval_time: 6m
        alertname: TikvScanSlow
        exp_alerts:
          - exp_labels: { level: warning, instance: slow }
            exp_annotations:
              summary: slow takes over 10 minutes to scan a region
              description: Changefeeds that start or move wait for these scans.
