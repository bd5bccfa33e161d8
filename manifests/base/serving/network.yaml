apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: oncoflow-serving, namespace: oncoflow}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        # The steps that verify a rollout.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kubeflow}
          podSelector:
            matchLabels: {app.kubernetes.io/part-of: oncoflow}
        # Gateways, Knative and Prometheus, under their usual names.
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: [istio-system, knative-serving, kourier-system, envoy-gateway-system, ingress-nginx, monitoring]
        # Any other namespace that you label.
        - namespaceSelector:
            matchLabels: {oncoflow/caller: "true"}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        # The store: S3, MinIO and SeaweedFS. Add a `to` to name yours.
        - {port: 443, protocol: TCP}
        - {port: 9000, protocol: TCP}
        - {port: 8333, protocol: TCP}
