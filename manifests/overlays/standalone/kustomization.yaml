# KFP, Katib and KServe installed on their own. Steps and trials run in the namespace `kubeflow`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
