# Nothing needs to call a step or a trial.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: oncoflow-runs
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: oncoflow}
    matchExpressions:
      # Katib copies an Experiment's labels to its suggestion pod, which its controller must reach.
      - {key: katib.kubeflow.org/suggestion, operator: DoesNotExist}
  policyTypes: [Ingress]
---
# The workers of a TrainJob exchange gradients, on ports that PyTorch chooses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: oncoflow-workers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: oncoflow, app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: oncoflow, app.kubernetes.io/component: worker}
