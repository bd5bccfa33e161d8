apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: oncoflow}
spec:
  groups:
    - name: oncoflow
      rules:
        - alert: OncoflowDrift
          expr: max by (name, check) (oncoflow_monitor_alert{check!~"accuracy|sensitivity"}) == 1
          labels: {severity: warning}
          annotations:
            summary: "The traffic of {{ $labels.name }} differs from its reference in {{ $labels.check }}."
        - alert: OncoflowWrongAnswers
          expr: max by (name, check) (oncoflow_monitor_alert{check=~"accuracy|sensitivity"}) == 1
          labels: {severity: critical}
          annotations:
            summary: "The real {{ $labels.check }} of {{ $labels.name }} is below the evaluated one."
        - alert: OncoflowNotMonitored
          expr: >-
            max by (name) (oncoflow_model)
            unless on (name) (time() - oncoflow_monitor_timestamp_seconds < 8 * 86400)
          for: 1d
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.name }} has no recent monitoring result. Check its schedule."
        - alert: OncoflowFailingRequests
          expr: sum by (namespace, pod, verb) (rate(oncoflow_requests_total{verb!="other", code=~"5.."}[5m])) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }} fails to {{ $labels.verb }}. If the store is down, no answer can be recorded."
        - alert: OncoflowOverloaded
          expr: sum by (namespace, pod, verb) (rate(oncoflow_requests_total{code="429"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} turns requests away. Raise cluster.serving.max_replicas."
        - alert: OncoflowPacsBacklog
          expr: max by (namespace, pod) (oncoflow_pacs_oldest_waiting_seconds) > 1800
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }} has held a study or a result for half an hour. Its log says what fails."
