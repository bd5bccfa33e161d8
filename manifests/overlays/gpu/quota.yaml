# Every candidate searches at once, with several trials each. Past this many GPUs in the namespace, pods wait.
apiVersion: v1
kind: ResourceQuota
metadata: {name: oncoflow-gpus, namespace: kubeflow}
spec:
  hard:
    requests.nvidia.com/gpu: "8"
