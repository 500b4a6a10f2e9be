# For `promtool test rules`. VF 1 has each fault, and VF 2 comes close to it.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="microtome", instance="a"}', values: 0x30 }
      - { series: 'up{job="microtome", instance="b"}', values: 1x30 }
      - { series: 'up{job="serving/microtome-daemon", instance="c"}', values: 0x30 }
      - { series: 'up{job="serving/other-daemon", instance="d"}', values: 0x30 }

      - { series: 'microtome_vf_state{instance="a", vf="1", state="failed"}', values: 1 0 1 0 1 }
      - { series: 'microtome_vf_state{instance="a", vf="1", state="resetting"}', values: 0 1 0 1 0 }
      - { series: 'microtome_vf_state{instance="a", vf="2", state="resetting"}', values: 0 0 0 1 1 }

      - { series: 'microtome_vf_worker_deaths_total{instance="a", vf="1"}', values: 0 0 1x28 }
      - { series: 'microtome_vf_worker_deaths_total{instance="a", vf="2"}', values: 3x30 }

      - { series: 'microtome_vf_memory_quota_bytes{instance="a", vf="1"}', values: 100x30 }
      - { series: 'microtome_vf_memory_used_bytes{instance="a", vf="1"}', values: 95x30 }
      - { series: 'microtome_vf_memory_quota_bytes{instance="a", vf="2"}', values: 100x30 }
      - { series: 'microtome_vf_memory_used_bytes{instance="a", vf="2"}', values: 89x30 }

      - { series: 'microtome_vf_busy_seconds_total{instance="a", vf="1", phase="computing"}', values: 0+54x30 }
      - { series: 'microtome_vf_busy_seconds_total{instance="a", vf="1", phase="copying"}', values: 0+6x30 }
      - { series: 'microtome_vf_busy_seconds_total{instance="a", vf="2", phase="computing"}', values: 0+54x30 }

      - { series: 'microtome_ops_total{instance="a", vf="1", model="m"}', values: 0+1000x30 }
      - { series: 'microtome_failed_ops_total{instance="a", vf="1", model="m"}', values: 0+50x30 }
      - { series: 'microtome_ops_total{instance="a", vf="2", model="m"}', values: 0+1000x30 }
      - { series: 'microtome_failed_ops_total{instance="a", vf="2", model="m"}', values: 0+9x30 }

    promql_expr_test:
      - eval_time: 4m
        expr: count by (alertname, instance, vf) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="MicrotomeDown", instance="a"}', value: 1 }
          - { labels: '{alertname="MicrotomeDown", instance="c"}', value: 1 }
          - { labels: '{alertname="MicrotomeVfOutOfService", instance="a", vf="1"}', value: 1 }
          - { labels: '{alertname="MicrotomeWorkerDied", instance="a", vf="1"}', value: 1 }

      - eval_time: 25m
        expr: count by (alertname, vf) (ALERTS{alertstate="firing", vf!=""})
        exp_samples:
          - { labels: '{alertname="MicrotomeVfMemoryNearQuota", vf="1"}', value: 1 }
          - { labels: '{alertname="MicrotomeVfSaturated", vf="1"}', value: 1 }
          - { labels: '{alertname="MicrotomeOpsFailing", vf="1"}', value: 1 }

    alert_rule_test:
      - eval_time: 25m
        alertname: MicrotomeOpsFailing
        exp_alerts:
          - exp_labels: { instance: a, vf: "1", model: m, severity: warning }
            exp_annotations:
              summary: 5% of a model's ops fail on VF 1 of a
              description: The tenant is told the cause of each failure.
