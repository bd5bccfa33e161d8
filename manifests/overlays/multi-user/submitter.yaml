# KFP lets a caller run pipelines only as accounts that the caller may use.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: oncoflow-submitter, namespace: your-profile}
rules:
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [oncoflow-pipeline], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: oncoflow-submitter, namespace: your-profile}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oncoflow-submitter}
subjects:
  - {kind: ServiceAccount, name: default-editor, namespace: your-profile}
