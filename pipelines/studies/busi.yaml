name: busi
description: Breast ultrasound in three classes, from BUSI.
modality: breast ultrasound images
classes: [benign, malignant, normal]
cancer: [malignant]

data:
  known:
    - title: BUSI
      homepage: https://doi.org/10.1016/j.dib.2019.104863
      licence: CC BY 4.0 (also quoted as CC0)
      citation: Al-Dhabyani, Gomaa, Khaled and Fahmy, 2020, doi:10.1016/j.dib.2019.104863.
      names: '(benign|malignant|normal) \(\d+\)'
      images: 780
      counts: {benign: 437, malignant: 210, normal: 133}
      fingerprints: [dcdac02aad8bc4353969c614a6c2751f4f2310f262480876870d7c2ae792fe83]
      files:
        - url: https://scholar.cu.edu.eg/Dataset_BUSI.zip
          sha256: b2ce09f6063a31a73f628b6a6ee1245187cbaec225e93e563735691d68654de7
      by_hand: >-
        The official host is offline at times. With a Kaggle login, fetch
        aryashah2k/breast-ultrasound-images-dataset and pass its zip with --data.

preprocess: {size: 256, grey: true}
oversample: {method: random, ratio: 0.4}

candidates:
  dino: &head
    family: frozen-head
    backbone: vit_small_patch14_dinov2.lvd142m
    size: 224
    blocks: [5, 8, 11]
    width: 64
    epochs: 8
    batch_size: 16
    learning_rate: 1e-3
    augment:
      # Other scanners show the same breast darker, flatter and smaller, with the skin at the top.
      {flip: 1, zoom: [0.7, 1.16], zoom_height: [0.64, 1.16], keep_top: true,
       brightness: [0.55, 1.15], contrast: [0.8, 1], gamma: [0.8, 1.6]}
  # Unlike backbones make unlike mistakes. Only the cheapest head is searched, to keep a run short.
  convnext:
    <<: *head
    backbone: convnext_tiny.fb_in22k_ft_in1k
    size: 256
    blocks: [2]
    search:
      learning_rate: {min: 4e-4, max: 2e-3, scale: log}
      dropout: {min: 0.1, max: 0.4}
  densenet:
    <<: *head
    backbone: densenet121.ra_in1k
    size: 256
    blocks: [3]
  all:
    ensemble: [dino, convnext, densenet]

tuning: {trials: 5}
answers: {sensitivity: 0.95, min_confidence: 0.55}

gate:
  # The test set holds about 42 cancers, so its sensitivity swings by 0.15 with the draw. These floors lie
  # about three standard errors below the inner folds' figures: they stop a broken model, not an unlucky one.
  floors: {balanced_accuracy: 0.7, sensitivity: 0.6, auc: 0.8}
