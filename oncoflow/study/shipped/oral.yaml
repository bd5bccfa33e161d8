name: oral
description: Oral histology, normal epithelium against squamous cell carcinoma.
modality: oral histology images
classes: [normal, oscc]
cancer: [oscc]

data:
  labels: {"*normal*": normal, "*oscc*": oscc}
  known:
    - title: the oral histopathology set of Rahman et al.
      homepage: https://data.mendeley.com/datasets/ftmp4cvtmb/2
      licence: CC BY 4.0
      citation: Rahman et al., 2020, doi:10.1016/j.dib.2020.105114.
      names: '((?:normal|oscc)_[14]00x_\d+|aug_\d+)'
      images: 1224
      by_hand: Download both sets in a browser, or Kaggle's copy with a login, and pass the folder or zip with --data.
      layout:
        # Kaggle's copy adds about 4,000 altered copies, which would be scored as if they were new images.
        exclude: ["aug_*"]
        source_pattern: '_([14]00x)_[^/]*$'

evaluation:
  robustness: {perturbations: [mirror]}
  subgroups: {source: []}  # The magnification.

preprocess: {size: 256}

candidates:
  dino: &head
    family: frozen-head
    backbone: vit_small_patch14_dinov2.lvd142m
    size: 224
    blocks: [5, 8, 11]
    epochs: 8
    batch_size: 16
    learning_rate: 3e-4
    dropout: 0.4
    search:
      learning_rate: {min: 1e-4, max: 2e-3, scale: log}
      dropout: {min: 0.1, max: 0.5}
  convnext:
    <<: *head
    backbone: convnext_tiny.fb_in22k_ft_in1k
    size: 256
    blocks: [2]
  both:
    ensemble: [dino, convnext]

tuning: {trials: 5}
