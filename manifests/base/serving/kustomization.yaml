# The namespace of the InferenceServices.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, accounts.yaml, network.yaml]
