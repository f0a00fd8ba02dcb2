# Sample Prometheus alerts for rcap's metrics file. Name this file under rule_files.
groups:
  - name: rcap
    rules:
      - alert: RcapInterfaceLoss
        expr: increase(rcap_interface_lost_packets_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.interface }} loses packets: give it more queues or a larger buffer"

      - alert: RcapInterfaceDrops
        expr: increase(rcap_interface_dropped_by_cause_packets_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.interface }} drops frames before rcap sees them: {{ $labels.cause }}"

      - alert: RcapRoceUnseen
        expr: increase(rcap_interface_roce_unseen_packets_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.interface }} handles RoCE that only the sniff tap would record"

      - alert: RcapInterfaceOutage
        expr: increase(rcap_interface_outages_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.interface }} was down or failed, so the recording has a gap"

      - alert: RcapOutputLoss
        expr: >
          increase(rcap_output_lost_packets_total[5m]) > 0
          unless ignoring (reason) rcap_output_is_feed == 1
        labels: {severity: warning}
        annotations:
          summary: "Output {{ $labels.output }} loses packets: its target is slow, full or failing"

      # An idle link does not raise this, because it leaves no packets pending.
      - alert: RcapOutputStalled
        expr: >
          min_over_time(rcap_output_pending_packets[5m]) > 0
          and increase(rcap_output_written_packets_total[5m]) == 0
          unless rcap_output_is_feed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Output {{ $labels.output }} has packets to write, and writes none"

      # Only a warning: a feed (a FIFO or an interface) that fails does not affect the recording.
      - alert: RcapFeedLoss
        expr: >
          (increase(rcap_output_lost_packets_total[5m]) > 0
            or min_over_time(rcap_output_pending_packets[5m]) > 0
            and increase(rcap_output_written_packets_total[5m]) == 0)
          and ignoring (reason) rcap_output_is_feed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Feed {{ $labels.output }} is slow, stalled or unread; the recording is not affected"

      # Fires when an output holds less than half of its keep time, or less than a day if it has
      # none. An output that has deleted nothing lately is new, not short of space, and is left out.
      # rcap_output_removed_early_files_total shows whether low free space is the cause.
      - alert: RcapRetentionShort
        expr: >
          time() - rcap_output_oldest_packet_timestamp_seconds
            < (rcap_output_keep_seconds / 2 or rcap_output_held_files * 0 + 86400)
          and increase(rcap_output_removed_files_total[1h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Output {{ $labels.output }} holds too little history: give it more space"

      - alert: RcapHookFailing
        expr: increase(rcap_hook_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An on-close program fails: the journal says why"

      - alert: RcapHookMissed
        expr: increase(rcap_hooks_missed_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Files go before their on-close program has run: speed it up, or keep more"

      - alert: RcapReloadFailed
        expr: rcap_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rules file was refused: mend it before the next restart"

      - alert: RcapInterfaceMissing
        expr: rcap_interface_attached == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.interface }} is missing or down"

      # A killed rcap leaves its file as it was, so also check the file's age.
      - alert: RcapDown
        expr: >
          rcap_running == 0
          or time() - node_textfile_mtime_seconds{file=~"(.*/)?rcap[^/]*\\.prom"} > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "rcap is not recording"

  # For the file of "rcap fleet ship --metrics". Call it ship.prom, so that RcapDown leaves it alone.
  - name: rcap-ship
    rules:
      - alert: RcapShipDown
        expr: time() - rcap_ship_last_update_timestamp_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The shipper of {{ $labels.recorder }} is not running"

      - alert: RcapShipServerDown
        expr: rcap_ship_server_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.recorder }} cannot ship to its {{ $labels.server }}: the journal says why"

      # Set this well below the time for which the recorder keeps its files.
      - alert: RcapShipLagging
        expr: rcap_ship_lag_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Searches lack the newest {{ $labels.kind }} of {{ $labels.recorder }}"

      - alert: RcapShipFileFailing
        expr: rcap_ship_failing_files > 0 or increase(rcap_ship_damaged_files_total[1h]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.recorder }} has files that cannot be shipped whole: the journal names them"

      # A shipper finds most losses as it starts, so the first sample may already count them.
      - alert: RcapShipLoss
        expr: >
          increase(rcap_ship_lost_files_total[1h]) > 0
          or (rcap_ship_lost_files_total > 0 unless rcap_ship_lost_files_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.recorder }} deleted {{ $labels.kind }} before they were shipped: keep more"

      - alert: RcapShipNameShared
        expr: rcap_ship_name_shared == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Two shippers are called {{ $labels.recorder }}: give one another --name"
