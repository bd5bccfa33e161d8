name: bone-xray
description: Bone X-rays, cancer against normal. Read the data report first; on the Roboflow set, no metric is evidence.
modality: bone X-rays
classes: [cancer, normal]
cancer: [cancer]

data:
  # BTXRD's benign tumours are neither cancer nor normal.
  labels: {malignant: cancer, benign: null}
  known:
    - title: Roboflow's bone cancer detection set
      homepage: https://universe.roboflow.com/normal-bones/bone-cancer-detection-xa7ru
      licence: CC BY 4.0, as stated there
      citation: Roboflow Universe, normal-bones/bone-cancer-detection-xa7ru.
      names: '(.+)\.rf\.[0-9a-f]{32}\.'
      images: 8811
      by_hand: With a Roboflow login, export it for multi-label classification and pass the zip with --data.
      layout:
        sheets: [{files: _classes.csv}]
        # Roboflow names each augmented export after its original.
        copy_pattern: '([^/]+)\.rf\.[^/]*$'
        # The set was merged from several, each with its own way of naming files.
        source_pattern: '(?:^|/)([a-z]*)[^/]*$'
    - title: BTXRD
      homepage: https://doi.org/10.6084/m9.figshare.27865398
      licence: quoted both as CC BY and as CC BY-NC-ND; check before reuse
      citation: BTXRD, doi:10.6084/m9.figshare.27865398.
      names: '(IMG\d{6})\.jpe?g'
      images: 3746
      by_hand: Download it in a browser, and pass the folder or zip with --data.
      layout:
        sheets:
          - path: image_id
            flags: [malignant, benign]
            no_flag: normal
            site: center
            extra: {age: age, sex: gender}

evaluation:
  robustness: {perturbations: [mirror]}
  subgroups: {source: [], sex: [], age: [20, 40, 60]}

preprocess: {size: 256, grey: true}

candidates:
  dino: &head
    family: frozen-head
    backbone: vit_small_patch14_dinov2.lvd142m
    size: 224
    blocks: [5, 8, 11]
    epochs: 8
    batch_size: 16
    learning_rate: 1e-3
  convnext:
    <<: *head
    backbone: convnext_tiny.fb_in22k_ft_in1k
    size: 256
    blocks: [2]
  both:
    ensemble: [dino, convnext]
