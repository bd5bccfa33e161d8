# The PACS gateway, beside the served model. docs/pacs.md says what to set before: kubectl apply -k manifests/pacs
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: oncoflow
resources: [gateway.yaml, network.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: oncoflow}
    includeTemplates: true
images:
  - {name: oncoflow/components, newName: registry.example.org/oncoflow/components, newTag: set-me}
