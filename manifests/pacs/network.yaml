apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: oncoflow-pacs}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: oncoflow-pacs}
  policyTypes: [Ingress, Egress]
  # Replace 192.0.2.10, which is reserved for examples, with the address of your PACS.
  ingress:
    - from: [{ipBlock: {cidr: 192.0.2.10/32}}]
      ports: [{port: 11112, protocol: TCP}]
  egress:
    - to: [{ipBlock: {cidr: 192.0.2.10/32}}]
    - to: [{podSelector: {}}]
      ports: [{port: 8080, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: oncoflow-from-pacs}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: oncoflow-pacs}
      ports: [{port: 8080, protocol: TCP}]
