extends: breast-multisite
name: gpu
description: The recipe of breast-multisite with larger networks and images, for a GPU. Its accuracy is unmeasured.

preprocess: {size: 512}

candidates:
  dino:
    family: frozen-head
    backbone: vit_base_patch14_dinov2.lvd142m
    size: 336
    blocks: [7]
    tuned_blocks: 2
    tuned_learning_rate: 5e-5
    close_up: {backbone: vit_base_patch14_dinov2.lvd142m, blocks: [8], size: 224}
    dice_weight: 1
    drawn_marks: 0.6
    outline_epochs: 30
    width: 128
    epochs: 12
    batch_size: 32
    learning_rate: 1e-3
    views: 6
    augment: {flip: 0.6, rotate: 8, zoom: [0.7, 1.25], keep_top: true, brightness: [0.6, 1.2], gamma: [0.7, 1.5]}
    search:
      learning_rate: {min: 4e-4, max: 2e-3, scale: log}
      dropout: {min: 0.1, max: 0.4}

tuning: {trials: 8, short_run: 0.4}
