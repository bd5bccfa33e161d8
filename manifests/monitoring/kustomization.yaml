# For clusters with the Prometheus Operator: kubectl apply -k manifests/monitoring
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: oncoflow
resources: [scrape.yaml, alerts.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: oncoflow}
