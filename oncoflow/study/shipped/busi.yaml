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

# Stretching a scan to a square would hide whether a lesion is taller than it is wide. The ROI is cropped from an image
# of this size.
preprocess: {size: 384, grey: true, crop: scan, remove_marks: true, pad: true}
oversample: {method: random, ratio: 0.4}

candidates:
  dino:
    family: frozen-head
    backbone: vit_small_patch14_dinov2.lvd142m
    size: 224
    blocks: [8]
    # BUSI's cancers are large. An ROI crop gives all lesions the same size.
    close_up: {backbone: vit_small_patch14_dinov2.lvd142m, blocks: [8], size: 168}
    dice_weight: 1
    drawn_marks: 0.6
    epochs: 8
    batch_size: 16
    learning_rate: 1e-3
    views: 3
    augment: {flip: 0.8, zoom: [0.7, 1.2], keep_top: true, brightness: [0.8, 1.15], gamma: [0.75, 1.35]}
    search:
      learning_rate: {min: 6e-4, max: 2e-3, scale: log}
      dropout: {min: 0.1, max: 0.3}

tuning: {trials: 4, short_run: 0.25}
answers: {sensitivity: 0.95, min_confidence: 0.55}

compare:
  ablations:
    with-marks: [preprocess.remove_marks=false]

gate:
  # The test set holds about 42 cancers, so its sensitivity varies by 0.15 between splits. These minimum metrics lie
  # about three standard errors below the inner folds' metrics, so they reject a broken model but not an unlucky one.
  floors: {balanced_accuracy: 0.7, sensitivity: 0.6, auc: 0.8}
