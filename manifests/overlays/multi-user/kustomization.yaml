# A full Kubeflow. Steps and trials run in a profile's namespace: `make deploy` puts its name for `your-profile`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, gateway.yaml, submitter.yaml]
patches:
  - target: {labelSelector: oncoflow/place=runs}
    patch: |
      - {op: replace, path: /metadata/namespace, value: your-profile}
  - target: {kind: RoleBinding, name: oncoflow-pipeline|oncoflow-release}
    patch: |
      - {op: replace, path: /subjects/0/namespace, value: your-profile}
  - target: {kind: NetworkPolicy, name: oncoflow-serving}
    patch: |
      - op: replace
        path: /spec/ingress/0/from/0/namespaceSelector/matchLabels/kubernetes.io~1metadata.name
        value: your-profile
