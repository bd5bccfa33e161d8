name: osteosarcoma
description: Osteosarcoma histology tiles from TCIA, in three classes.
modality: osteosarcoma histology tiles
classes: [non-tumor, non-viable-tumor, viable]
cancer: [viable]

data:
  # TCIA's published totals count the 53 mixed tiles as viable.
  labels: {"viable: non-viable": viable, non-viable: non-viable-tumor, viable-tumor: viable}
  layout:
    # The patient is only the name's prefix. PathDB's subject ids are per tile.
    patient_pattern: '(?:^|/)(Case[ _-]*\d+|P9)[ _-][^/]*$'
  known:
    - title: TCIA Osteosarcoma-Tumor-Assessment
      homepage: https://doi.org/10.7937/tcia.2019.bvhjhdas
      licence: CC BY 3.0
      citation: Leavey et al., 2019, doi:10.7937/tcia.2019.bvhjhdas.
      names: '(Case[ _-]*\d+|P9)[ _-].*\d+[ _-]\d+\.'
      images: 1144
      counts: {non-tumor: 536, non-viable-tumor: 263, viable: 345}
      files:
        - url: https://www.cancerimagingarchive.net/wp-content/uploads/ML_Features_1144.csv
          sha256: 96fc6f3789a4ae14d536057d7db8b1353d20b0b2b94ce54b80e58ef5120281f6
      pathdb: https://pathdb.cancerimagingarchive.net/listofimages/18?_format=json
      by_hand: The JPEG tiles need TCIA's Aspera client. Pass their folder, with its label sheets, with --data.
      layout:
        sheets:
          - {files: ML_Features*.csv, path: image.name, label: classification}
          - {files: PathologistValidation*.csv, path: 1, label: 2}

# The scale is nominal: the tiles were cut at 10×.
tiles: {pixels: 1024, microns_per_pixel: 1.0, necrotic: non-viable-tumor, viable: viable}

evaluation:
  robustness: {perturbations: [mirror]}

preprocess: {size: 256}

candidates:
  dino: &head
    family: frozen-head
    backbone: vit_small_patch14_dinov2.lvd142m
    size: 224
    blocks: [5, 8, 11]
    epochs: 12
    batch_size: 16
    learning_rate: 3e-4
    dropout: 0.4
    # Tissue has no fixed orientation, and each patient's slides take the stain a little differently.
    views: 4
    augment: {flip: 0.5, flip_vertical: 0.5, brightness: [0.85, 1.15], saturation: [0.6, 1.4], hue: 0.05}
  convnext:
    <<: *head
    backbone: convnext_tiny.fb_in22k_ft_in1k
    size: 256
    blocks: [2]
  both:
    ensemble: [dino, convnext]
