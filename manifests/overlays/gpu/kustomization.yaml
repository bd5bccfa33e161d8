# The standalone overlay for a cluster with GPUs. The study asks for them, in cluster.steps.train.gpus.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../standalone, quota.yaml]
