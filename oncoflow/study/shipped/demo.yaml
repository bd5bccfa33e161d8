name: demo
description: The whole pipeline on synthetic phantoms, in about a minute. Its metrics say nothing about patients.
modality: synthetic ultrasound phantoms
classes: [benign, malignant, normal]
cancer: [malignant]

data:
  phantoms: 210

split: {folds: 3, validation: 0.25}
preprocess: {size: 128, grey: true}

candidates:
  head:
    family: frozen-head
    backbone: resnet18.a1_in1k
    blocks: [2, 3]
    width: 32
    epochs: 10
    batch_size: 16
    search:
      learning_rate: {min: 1e-3, max: 1e-2, scale: log}
      dropout: {min: 0, max: 0.4}
  network:
    family: fine-tune
    backbone: resnet18.a1_in1k
    size: 64
    epochs: 4
    learning_rate: 1e-3
  both:
    ensemble: [head, network]

tuning: {trials: 5}

# The data is synthetic, so on a cluster the demo goes live without approval.
gate: {approval: false}

# The demo's steps are short, so they reserve little. With Kubeflow itself they fit one node of four cores and 16 GB.
cluster:
  steps:
    ingest: &small {cpu: 2, cpu_request: 0.2, memory: 1536Mi, shared_memory: 256Mi}
    audit: *small
    preprocess: *small
    select: *small
    release: *small
    train: &training {<<: *small, memory: 2Gi}
    evaluate: *training
    cases: *training
    oversample: &waiting {cpu: 1, cpu_request: 0.05, memory: 768Mi, shared_memory: 256Mi}
    tune: *waiting
    monitor: *waiting
  serving:
    max_replicas: 1
    predictor: {cpu: 2, cpu_request: 0.1, memory: 1Gi}
    explainer: {cpu: 1, cpu_request: 0.1, memory: 1536Mi}
