apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: oncoflow}
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: oncoflow}
  podMetricsEndpoints:
    - portNumber: 8080
      path: /metrics
      authorization:
        credentials: {name: oncoflow, key: ONCOFLOW_TOKEN}
