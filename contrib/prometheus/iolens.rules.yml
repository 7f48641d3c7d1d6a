# Prometheus's rules for the metrics of `iolens sample --metrics-file`. See docs/service.md.
# The thresholds are starting points: set them by what your file systems can take.
groups:
  - name: iolens-load
    rules:
      - record: job_id_mount:iolens_metadata_calls:rate2m
        expr: >
          sum by (job_id, user, mount)
          (rate(iolens_call_duration_seconds_count{operation=~"open|close|stat|metadata"}[2m]))
      - record: job_id_mount:iolens_bytes:rate2m
        expr: sum by (job_id, user, mount, operation) (rate(iolens_bytes_total[2m]))
      - record: mount:iolens_call_duration_seconds:p99_5m
        expr: >
          histogram_quantile(0.99,
          sum by (mount, operation, le) (rate(iolens_call_duration_seconds_bucket[5m])))

  - name: iolens-alerts
    rules:
      - alert: IolensMetadataStorm
        # A node's own file systems are nobody else's concern.
        expr: job_id_mount:iolens_metadata_calls:rate2m{mount!~"/|/tmp|/var/tmp|/dev/shm|/run"} > 10000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Job {{ $labels.job_id }} of {{ $labels.user }} makes {{ $value | humanize }} metadata
            calls a second on {{ $labels.mount }}.

      - alert: IolensMountStuck
        # One job may only be waiting for a lock or a named pipe, so it takes two jobs or two nodes.
        expr: count by (mount) (iolens_oldest_stuck_call_seconds > 60) >= 2
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            Calls on {{ $labels.mount }} have not returned for over a minute, in {{ $value }} jobs or nodes.

      - alert: IolensCallStuck
        expr: max by (job_id, user, mount) (iolens_oldest_stuck_call_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: >-
            Job {{ $labels.job_id }} of {{ $labels.user }} has waited {{ $value | humanizeDuration }}
            for a call on {{ $labels.mount }}.

      - alert: IolensGpuStarved
        expr: >
          sum by (job_id, user) (rate(iolens_gpu_lost_seconds_total[10m]))
          / sum by (job_id, user) (rate(iolens_gpu_sampled_seconds_total[10m])) > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The GPUs of job {{ $labels.job_id }} of {{ $labels.user }} wait for I/O for
            {{ $value | humanizePercentage }} of the time.

      - alert: IolensHelperDown
        expr: iolens_helper_up == 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: >-
            The jobs of {{ $labels.user }} on {{ $labels.instance }} have no metrics. See
            `journalctl -u iolens` there.
