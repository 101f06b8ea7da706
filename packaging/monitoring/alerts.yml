# Prometheus alert rules for a scrape job called fedagg. Adjust the times to the length of a round.
groups:
  - name: fedagg
    rules:
      # Behind a Kubernetes Service, a pod that has ended is no longer scraped, so its `up` does not
      # become 0. So the second part fires when a Service has no pod that is up. It fires for an hour.
      - alert: FedaggDown
        expr: >-
          up{job="fedagg", service=""} == 0
          or label_replace(
            max without (instance, pod) (max_over_time(up{job="fedagg", service!=""}[1h])) * 0
              unless on (namespace, service) up{job="fedagg"} == 1,
            "instance", "$1", "service", "(.*)")
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer: its run has ended, or it has died."
      - alert: FedaggStalled
        expr: fedagg_phase_elapsed_seconds > 1800 unless ignoring (phase) fedagg_phase{phase="idle"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been in one phase for half an hour."
      - alert: FedaggRoundsFailing
        expr: increase(fedagg_rounds_total{status="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A round has failed on {{ $labels.instance }}."
      - alert: FedaggUpdatesRejected
        expr: >-
          sum without (outcome, reason)
            (increase(fedagg_updates_total{outcome="rejected", reason!~"outrun|stopped"}[1h]))
          / sum without (outcome, reason) (increase(fedagg_updates_total[1h])) > 0.2
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the clients that {{ $labels.instance }} chose gave no usable update."
      - alert: FedaggLeftTheGpu
        expr: >-
          sum without (backend) (increase(fedagg_aggregation_seconds_count{backend="cpu"}[30m])) > 0
          and sum without (backend) (fedagg_aggregation_seconds_count{backend="cuda"}) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has aggregated on its GPU, and now does on the CPU."
