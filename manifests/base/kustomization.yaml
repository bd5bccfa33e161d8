apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [runs, serving]
labels:
  - pairs: {app.kubernetes.io/part-of: oncoflow}
