extends: osteosarcoma
name: paper-odlf-bcd
description: Five ImageNet networks with dense heads, tuned by Bayesian search, on osteosarcoma tiles. Needs a GPU.

# The paper gives its binary task in two ways. docs/papers.md has the class mapping for each.
preprocess: {size: 380}
oversample: {method: none}

candidates:
  efficientnet: &network
    family: fine-tune
    backbone: efficientnet_b4.ra2_in1k
    size: 224
    # The paper freezes the early layers without saying how many, and names no schedule.
    trainable: 0.5
    schedule: cosine
    dense: 256
    dropout: 0.3
    optimiser: adam
    learning_rate: 1e-4
    weight_decay: 1e-5
    batch_size: 32
    epochs: 20
    # It gives no range for contrast, so contrast takes that of brightness.
    augment: {flip: 0.5, flip_vertical: 0.5, rotate: 20, brightness: [0.8, 1.2], contrast: [0.8, 1.2]}
    search:
      learning_rate: &rate {min: 1e-6, max: 1e-3, scale: log}
      batch_size: &batch [16, 32, 64]
      dropout: &dropout {min: 0.2, max: 0.5}
      dense: &dense {min: 128, max: 512}
      # It searches the next four too, and gives no ranges for them.
      weight_decay: &decay {min: 1e-6, max: 1e-3, scale: log}
      trainable: &depth {min: 0.1, max: 0.9}
      backbone: [efficientnet_b0.ra_in1k, efficientnet_b3.ra2_in1k, efficientnet_b4.ra2_in1k]
      size: [224, 300, 380]
  resnet50: &one-scale
    <<: *network
    backbone: resnet50.a1_in1k
    search: &space {learning_rate: *rate, batch_size: *batch, dropout: *dropout, dense: *dense, weight_decay: *decay,
                    trainable: *depth}
  densenet121: {<<: *one-scale, backbone: densenet121.ra_in1k}
  inception-v3: {<<: *one-scale, backbone: inception_v3.tv_in1k, size: 299}
  vgg16:
    <<: *one-scale
    backbone: vgg16.tv_in1k
    trainable: 0
    search: {<<: *space, trainable: null}

# The paper gives no budget.
tuning: {trials: 30, random_trials: 8, short_run: 0.25, continued: 0.15, patience: 10}

compare:
  seeds: 5
  ablations:
    no-pretraining: [candidates.*.pretrained=false, candidates.*.trainable=1, candidates.*.search.trainable=null]
    no-augmentation: ["candidates.*.augment={flip: 0, flip_vertical: 0, rotate: 0, brightness: [1, 1], contrast: [1, 1]}"]
    no-tuning: [tuning.trials=0]
    low-resolution: [candidates.*.size=128, candidates.*.search.size=null]
