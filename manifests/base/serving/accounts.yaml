# The served pods have no rights at all.
apiVersion: v1
kind: ServiceAccount
metadata: {name: oncoflow-serving, namespace: oncoflow}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: oncoflow-release, namespace: oncoflow}
rules:
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [create, get, list, patch, delete]}
  # To say why a rollout failed.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: oncoflow-release, namespace: oncoflow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oncoflow-release}
subjects:
  - {kind: ServiceAccount, name: oncoflow-pipeline, namespace: kubeflow}
