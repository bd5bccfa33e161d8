name: breast-multisite
description: Breast ultrasound in three classes, from four hospitals.
modality: breast ultrasound images
classes: [benign, malignant, normal]
cancer: [malignant]

data:
  sources:
    busi: {study: busi}
    breast-usg: {study: breast-usg}
    bus-uclm: {study: bus-uclm}
    bus-bra: {study: bus-bra}

evaluation:
  reader: {column: birads, title: the radiologists' BI-RADS, scale: [1, 2, 3, 4, 4a, 4b, 4c, 5], cancer_from: 4}

# The ROI is cropped from an image of this size.
preprocess: {size: 384, grey: true, crop: scan, remove_marks: true, pad: true}
oversample: {method: random, ratio: 0.4}

# Chosen by training on BUSI and scoring BUS-UCLM, and the reverse. docs/figures.md lists what was tried.
candidates:
  dino:
    family: frozen-head
    backbone: vit_small_patch14_dinov2.lvd142m
    size: 224
    blocks: [8]
    close_up: {backbone: vit_small_patch14_dinov2.lvd142m, blocks: [8], size: 168}
    dice_weight: 1
    drawn_marks: 0.6
    epochs: 6
    batch_size: 16
    learning_rate: 1e-3
    views: 2
    augment: {flip: 1, zoom: [0.7, 1.2], keep_top: true, brightness: [0.8, 1.15], gamma: [0.75, 1.35]}
    search:
      learning_rate: {min: 6e-4, max: 2e-3, scale: log}
      dropout: {min: 0.1, max: 0.3}

tuning: {trials: 4, short_run: 0.25}
answers: {sensitivity: 0.95, min_confidence: 0.55}

gate: {floors: {balanced_accuracy: 0.7, sensitivity: 0.6, auc: 0.8}}
