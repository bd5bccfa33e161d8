name: breast-usg
description: Breast ultrasound from TCIA's BrEaST, benign against malignant.
modality: breast ultrasound images
classes: [benign, malignant]
cancer: [malignant]

data:
  # Four normal cases are too few for a class of their own.
  labels: {normal: null}
  known:
    - title: BrEaST (TCIA Breast-Lesions-USG)
      homepage: https://doi.org/10.7937/9WKK-Q141
      licence: CC BY 4.0
      citation: Pawłowska et al., 2024, doi:10.7937/9WKK-Q141.
      names: '(case\d{3})[._]'
      images: 256
      counts: {benign: 154, malignant: 98}
      files:
        - url: https://www.cancerimagingarchive.net/wp-content/uploads/BrEaST-Lesions_USG-images_and_masks-Dec-15-2023.zip
          sha256: c32e49cdfa54042e065582d0cb35978b5fc5e5b5e461b33bf773fb50cfdad355
        - url: https://www.cancerimagingarchive.net/wp-content/uploads/BrEaST-Lesions-USG-clinical-data-Dec-15-2023.xlsx
          sha256: 89a8874496a6f1f93960390b963f7369b90f7e72ee08a738f2d17e37f5eff8bf
      by_hand: Put the images and the clinical data sheet in one folder, and pass it with --data.
      layout:
        sheets:
          - path: Image_filename
            label: Classification
            patient: CaseID
            masks: [Mask_tumor_filename, Mask_other_filename]
            extra: {birads: BIRADS, age: Age}

evaluation:
  subgroups: {age: [45, 60]}
  reader: {column: birads, title: the radiologists' BI-RADS, scale: [1, 2, 3, 4a, 4b, 4c, 5], cancer_from: 4a}

preprocess: {size: 256, grey: true}

candidates:
  dino: &head
    family: frozen-head
    backbone: vit_small_patch14_dinov2.lvd142m
    size: 224
    blocks: [5, 8, 11]
    epochs: 12
    batch_size: 16
    learning_rate: 1e-3
    augment:
      # Other scanners show the same breast darker, flatter and smaller, with the skin at the top.
      {flip: 1, zoom: [0.7, 1.16], zoom_height: [0.64, 1.16], keep_top: true,
       brightness: [0.55, 1.15], contrast: [0.8, 1], gamma: [0.8, 1.6]}
    search:
      learning_rate: {min: 2e-4, max: 2e-3, scale: log}
      dropout: {min: 0.1, max: 0.5}
  convnext:
    <<: *head
    backbone: convnext_tiny.fb_in22k_ft_in1k
    size: 256
    blocks: [2]
    learning_rate: 3e-4
    dropout: 0.4
  both:
    ensemble: [dino, convnext]
