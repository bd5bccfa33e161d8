apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [runs, serving, store]
labels:
  - pairs: {app.kubernetes.io/part-of: oncoflow}
