# Under Knative, a step reaches a staging service through this gateway. Kubeflow's own policies admit only
# the namespaces istio-system and knative-serving to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: oncoflow-your-profile, namespace: istio-system}
spec:
  podSelector:
    matchLabels: {app: cluster-local-gateway}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: your-profile}
          podSelector:
            matchLabels: {app.kubernetes.io/part-of: oncoflow}
