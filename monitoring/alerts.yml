# Prometheus alert rules for `microtome serve --metrics`. They take its scrape job to be "microtome",
# or that of the chart's PodMonitor, "NAMESPACE/RELEASE-daemon", for a release named microtome.
groups:
  - name: microtome
    rules:
      - alert: MicrotomeDown
        expr: up{job=~"microtome|.+/microtome-daemon"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Microtome on {{ $labels.instance }} does not answer"
          description: Its workers end with it, so every tenant has lost its VF.

      - alert: MicrotomeVfOutOfService
        # A worker that will not start is tried again each second, so its VF goes back and forth.
        expr: sum by (instance, vf) (microtome_vf_state{state=~"failed|resetting"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "VF {{ $labels.vf }} on {{ $labels.instance }} cannot take a tenant"
          description: Its worker does not start, or its reset does not end. The daemon's log says why.

      - alert: MicrotomeWorkerDied
        expr: increase(microtome_vf_worker_deaths_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "VF {{ $labels.vf }} on {{ $labels.instance }} has lost a worker"
          description: Its tenant lost the device, as did all others of a GPU. The daemon's log says why.

      - alert: MicrotomeVfMemoryNearQuota
        expr: microtome_vf_memory_used_bytes / microtome_vf_memory_quota_bytes > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "VF {{ $labels.vf }} on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory"
          description: The next model or shape may be refused. Raise the quota with `microtome vf set`.

      # Utilisation is averaged over a VF's threads, and a queue pair has one of them. So this misses
      # one saturated queue pair on a VF of several cores: watch its waiting time for that.
      - alert: MicrotomeVfSaturated
        expr: sum by (instance, vf) (rate(microtome_vf_busy_seconds_total[5m])) > 0.95
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "VF {{ $labels.vf }} on {{ $labels.instance }} is busy {{ $value | humanizePercentage }} of the time"
          description: Any more load will only queue. Give the VF more cores or SMs.

      # Tenants name their models, so the name stays a label and is kept out of the text.
      - alert: MicrotomeOpsFailing
        expr: rate(microtome_failed_ops_total[5m]) / rate(microtome_ops_total[5m]) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of a model's ops fail on VF {{ $labels.vf }} of {{ $labels.instance }}"
          description: The tenant is told the cause of each failure.
