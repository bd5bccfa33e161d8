# A small study that gives Katib bad trials to stop, and a training step that is long enough to kill.
extends: demo
description: oncoflow's acceptance suite. Kubeflow must leave $(HOME), $$, python3 and {{this}} as they are.
candidates:
  head:
    family: frozen-head
    backbone: resnet18.a1_in1k
    blocks: [2, 3]
    width: 24
    epochs: 20
    batch_size: 16
    search:
      learning_rate: {min: 1e-7, max: 1e-2, scale: log}
      dropout: {min: 0, max: 0.3}
  network:
    family: fine-tune
    backbone: resnet18.a1_in1k
    blocks: [2]
    size: 64
    epochs: 40
    learning_rate: 1e-3
tuning: {trials: 8, random_trials: 2}
explanations: {sample: 0}
cluster:
  steps:
    # 1024Mi is not how Kubernetes spells that size, which Katib's webhook minds.
    trial: {cpu: 1, cpu_request: 0.2, memory: 2Gi, shared_memory: 1024Mi, retries: 0}
    train: {checkpoint_seconds: 2}
