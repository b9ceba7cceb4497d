# tocsin's own health. When it is down or behind, its silence means nothing.
groups:
  - name: tocsin
    rules:
      - alert: TocsinDown
        expr: absent(tocsin_ready == 1) unless on () tocsin_stalled_partitions > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No tocsin instance is scoring.}

      - alert: TocsinInstanceNotReady
        expr: tocsin_ready == 0 unless tocsin_stalled_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is not scoring. Its /readyz says why."}

      - alert: TocsinStalled
        # By then the instance has restarted its work twice.
        expr: tocsin_stalled_partitions > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Input waits in {{ $value }} partitions of {{ $labels.instance }}. Its /readyz names them."}

      - alert: TocsinTopicUnreadable
        expr: tocsin_unreadable_topics > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} may not read {{ $value }} input topics. Its log names them."}

      - alert: TocsinLagging
        expr: tocsin_lag_seconds > 120
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Alerts come {{ $value | humanizeDuration }} late. Add an instance."}

      - alert: TocsinRejectingInput
        expr: >-
          sum by (job) (rate(tocsin_rejected_total[10m]))
          > 0.01 * sum by (job) (rate(tocsin_samples_scored_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of the input is rejected. `tocsin status` shows why."}

      - alert: TocsinNearSeriesLimit
        expr: tocsin_series > 0.9 * tocsin_series_limit
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} will soon turn new series away. Raise max_series, or ignore some."}

      - alert: TocsinInputExpired
        # The counter appears with its first increase, which increase() would not see.
        expr: >-
          increase(tocsin_expired_records_total[1h]) > 0
          or (tocsin_expired_records_total > 0 unless tocsin_expired_records_total offset 1h)
        labels: {severity: warning}
        annotations: {summary: "Kafka deleted records of {{ $labels.topic }} before they were scored."}

      - alert: TocsinWorkersDying
        expr: increase(tocsin_workers_replaced_total[30m]) > 3
        labels: {severity: warning}
        annotations: {summary: "The workers of {{ $labels.instance }} keep dying. Is it short of memory?"}

      - alert: TocsinSeriesSetAside
        expr: tocsin_series_set_aside > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} series are not scored, since they make the detector fail."}

      - alert: TocsinModelRefused
        expr: tocsin_models_refused > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot load a live model, and scores with an earlier one."}
