extends: oral
name: paper-oscc-b3
description: EfficientNet-B3 with a regularised dense head, on oral histology. Best with a GPU.

preprocess: {size: 224}
oversample: {method: none}

# The paper's text names these parts and gives no number for any of them. Every number is our choice.
candidates:
  b3:
    family: fine-tune
    backbone: efficientnet_b3.ra2_in1k
    batch_norm: true
    dense: 256
    head_l2: 0.01
    dropout: 0.45
    optimiser: adamax
    learning_rate: 1e-3
    weight_decay: 0
    schedule: plateau
    schedule_epochs: 2
    schedule_factor: 0.5
    patience: 5
    epochs: 40
    batch_size: 16
    augment: {flip: 0.5, rotate: 20, zoom: [0.8, 1.2]}
