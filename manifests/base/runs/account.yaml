apiVersion: v1
kind: ServiceAccount
metadata:
  name: oncoflow-pipeline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: oncoflow-pipeline
rules:
  # The tune step.
  - {apiGroups: [kubeflow.org], resources: [experiments], verbs: [create, get, list, delete]}
  - {apiGroups: [kubeflow.org], resources: [experiments/status], verbs: [patch]}
  - {apiGroups: [kubeflow.org], resources: [trials], verbs: [list, delete]}
  # The train step, with several nodes.
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [create, get, list, delete]}
  # The Job that waits for a run to end, and cleans up if it was cancelled.
  - {apiGroups: [batch], resources: [jobs], verbs: [create]}
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: [get]}
  # Argo's executor, and KFP's driver and launcher, which run as the same account.
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kfp-launcher], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [mlpipeline-minio-artifact], verbs: [get]}
  - {apiGroups: [pipelines.kubeflow.org], resources: [runs], verbs: [get, list, readArtifact, reportMetrics]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: oncoflow-pipeline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oncoflow-pipeline}
subjects:
  - {kind: ServiceAccount, name: oncoflow-pipeline, namespace: kubeflow}
