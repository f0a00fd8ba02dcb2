# For `promtool test rules`. Each alert has a series that must fire it, and one that must not.
rule_files: [../../etc/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'rcap_interface_lost_packets_total{interface="bad"}', values: 0+1x30}
      - {series: 'rcap_interface_lost_packets_total{interface="once"}', values: 9+0x30}
      - {series: 'rcap_interface_attached{interface="bad"}', values: 0+0x30}
      - {series: 'rcap_interface_attached{interface="once"}', values: 1+0x27 0 0 0}
      - {series: 'rcap_output_lost_packets_total{output="bad"}', values: 0+1x30}
      - {series: 'rcap_output_lost_packets_total{output="once"}', values: 9+0x30}
      - {series: 'rcap_output_is_feed{output="bad"}', values: 0+0x30}
      - {series: 'rcap_interface_dropped_by_cause_packets_total{cause="crc"}', values: 0+1x30}
      - {series: 'rcap_interface_dropped_by_cause_packets_total{cause="missed"}', values: 9+0x30}
      - {series: 'rcap_interface_roce_unseen_packets_total{interface="bad"}', values: 0+1x30}
      - {series: 'rcap_interface_roce_unseen_packets_total{interface="once"}', values: 9+0x30}

      - {series: 'rcap_output_is_feed{output="ids"}', values: 1+0x30}
      - {series: 'rcap_output_lost_packets_total{output="ids",reason="buffer"}', values: 0+1x30}
      - {series: 'rcap_output_is_feed{output="hung"}', values: 1+0x30}
      - {series: 'rcap_output_pending_packets{output="hung"}', values: 7+0x30}
      - {series: 'rcap_output_written_packets_total{output="hung"}', values: 5+0x30}
      - {series: 'rcap_output_is_feed{output="fed"}', values: 1+0x30}
      - {series: 'rcap_output_lost_packets_total{output="fed",reason="buffer"}', values: 9+0x30}

      - {series: 'rcap_output_pending_packets{output="stuck"}', values: 7+0x30}
      - {series: 'rcap_output_written_packets_total{output="stuck"}', values: 5+0x30}
      - {series: 'rcap_output_pending_packets{output="busy"}', values: 7+0x30}
      - {series: 'rcap_output_written_packets_total{output="busy"}', values: 5+9x30}
      - {series: 'rcap_output_pending_packets{output="silent"}', values: 0+0x30}
      - {series: 'rcap_output_written_packets_total{output="silent"}', values: 5+0x30}

      # Each holds an hour.
      - {series: 'rcap_output_oldest_packet_timestamp_seconds{output="short"}', values: -3600+60x30}
      - {series: 'rcap_output_removed_files_total{output="short"}', values: 0+1x30}
      - {series: 'rcap_output_keep_seconds{output="short"}', values: 10000+0x30}
      - {series: 'rcap_output_oldest_packet_timestamp_seconds{output="sized"}', values: -3600+60x30}
      - {series: 'rcap_output_removed_files_total{output="sized"}', values: 0+1x30}
      - {series: 'rcap_output_held_files{output="sized"}', values: 8+0x30}
      - {series: 'rcap_output_oldest_packet_timestamp_seconds{output="asked"}', values: -3600+60x30}
      - {series: 'rcap_output_removed_files_total{output="asked"}', values: 0+1x30}
      - {series: 'rcap_output_held_files{output="asked"}', values: 8+0x30}
      - {series: 'rcap_output_keep_seconds{output="asked"}', values: 3600+0x30}
      - {series: 'rcap_output_oldest_packet_timestamp_seconds{output="young"}', values: -3600+60x30}
      - {series: 'rcap_output_removed_files_total{output="young"}', values: 0+0x30}
      - {series: 'rcap_output_held_files{output="young"}', values: 8+0x30}

      - {series: 'rcap_interface_outages_total{interface="bad"}', values: 0+1x30}
      - {series: 'rcap_interface_outages_total{interface="good"}', values: 1+0x30}
      - {series: 'rcap_hook_failures_total{rules="bad"}', values: 0+1x30}
      - {series: 'rcap_hook_failures_total{rules="good"}', values: 0+0x30}
      - {series: 'rcap_hooks_missed_total{rules="bad"}', values: 0+1x30}
      - {series: 'rcap_hooks_missed_total{rules="good"}', values: 3+0x30}
      - {series: 'rcap_last_reload_successful{rules="bad"}', values: 0+0x30}
      - {series: 'rcap_last_reload_successful{rules="good"}', values: 1+0x30}
      - {series: 'rcap_running{rules="bad"}', values: 0+0x30}
      - {series: 'rcap_running{rules="good"}', values: 1+0x30}
      - {series: 'node_textfile_mtime_seconds{file="/a/rcap-killed.prom"}', values: 0+0x30}
      - {series: 'node_textfile_mtime_seconds{file="/a/rcap.prom"}', values: 0+60x30}
      - {series: 'node_textfile_mtime_seconds{file="/a/apt.prom"}', values: 0+0x30}
    promql_expr_test:
      - expr: count without (severity, alertstate) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{alertname="RcapInterfaceLoss", interface="bad"}'}
          - {value: 1, labels: '{alertname="RcapInterfaceMissing", interface="bad"}'}
          - {value: 1, labels: '{alertname="RcapInterfaceOutage", interface="bad"}'}
          - {value: 1, labels: '{alertname="RcapInterfaceDrops", cause="crc"}'}
          - {value: 1, labels: '{alertname="RcapRoceUnseen", interface="bad"}'}
          - {value: 1, labels: '{alertname="RcapFeedLoss", output="ids", reason="buffer"}'}
          - {value: 1, labels: '{alertname="RcapFeedLoss", output="hung"}'}
          - {value: 1, labels: '{alertname="RcapOutputLoss", output="bad"}'}
          - {value: 1, labels: '{alertname="RcapOutputStalled", output="stuck"}'}
          - {value: 1, labels: '{alertname="RcapRetentionShort", output="short"}'}
          - {value: 1, labels: '{alertname="RcapRetentionShort", output="sized"}'}
          - {value: 1, labels: '{alertname="RcapHookFailing", rules="bad"}'}
          - {value: 1, labels: '{alertname="RcapHookMissed", rules="bad"}'}
          - {value: 1, labels: '{alertname="RcapReloadFailed", rules="bad"}'}
          - {value: 1, labels: '{alertname="RcapDown", rules="bad"}'}
          - {value: 1, labels: '{alertname="RcapDown", file="/a/rcap-killed.prom"}'}

  - interval: 1m
    input_series:
      - {series: 'rcap_ship_last_update_timestamp_seconds{recorder="bad"}', values: 0+0x90}
      - {series: 'rcap_ship_last_update_timestamp_seconds{recorder="good"}', values: 0+60x90}
      - {series: 'rcap_ship_server_up{recorder="bad"}', values: 0+0x90}
      - {series: 'rcap_ship_server_up{recorder="brief"}', values: 1+0x87 0 0 0}
      - {series: 'rcap_ship_lag_seconds{recorder="bad"}', values: 0+60x90}
      - {series: 'rcap_ship_lag_seconds{recorder="good"}', values: 20+0x90}
      - {series: 'rcap_ship_failing_files{recorder="bad"}', values: 1+0x90}
      - {series: 'rcap_ship_failing_files{recorder="good"}', values: 0+0x90}
      - {series: 'rcap_ship_damaged_files_total{recorder="damaged"}', values: 0+1x90}
      - {series: 'rcap_ship_damaged_files_total{recorder="once"}', values: 1+0x90}
      - {series: 'rcap_ship_lost_files_total{recorder="bad"}', values: 0+1x90}
      - {series: 'rcap_ship_lost_files_total{recorder="new"}', values: _x80 4+0x10}
      - {series: 'rcap_ship_lost_files_total{recorder="once"}', values: 4+0x90}
      - {series: 'rcap_ship_name_shared{recorder="bad"}', values: 1+0x90}
      - {series: 'rcap_ship_name_shared{recorder="good"}', values: 0+0x90}
    promql_expr_test:
      - expr: count without (severity, alertstate) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {value: 1, labels: '{alertname="RcapShipDown", recorder="bad"}'}
          - {value: 1, labels: '{alertname="RcapShipServerDown", recorder="bad"}'}
          - {value: 1, labels: '{alertname="RcapShipLagging", recorder="bad"}'}
          - {value: 1, labels: '{alertname="RcapShipFileFailing", recorder="bad"}'}
          - {value: 1, labels: '{alertname="RcapShipFileFailing", recorder="damaged"}'}
          - {value: 1, labels: '{alertname="RcapShipLoss", recorder="bad"}'}
          - {value: 1, labels: '{alertname="RcapShipLoss", recorder="new"}'}
          - {value: 1, labels: '{alertname="RcapShipNameShared", recorder="bad"}'}
