# What steps and trials need, in the namespace where KFP runs pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources: [account.yaml, network.yaml]
labels:
  - pairs: {oncoflow/place: runs}
