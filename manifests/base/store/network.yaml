# For a store on the SeaweedFS that comes with KFP, whose own policy admits only Kubeflow's namespaces.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: oncoflow-seaweedfs, namespace: kubeflow}
spec:
  podSelector:
    matchLabels: {app: seaweedfs}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: oncoflow}
          podSelector:
            matchLabels: {app.kubernetes.io/part-of: oncoflow}
      ports:
        - {port: 8333, protocol: TCP}
