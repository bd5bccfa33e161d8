extends: busi
name: paper-busi-b7
description: EfficientNet-B7 on filtered BUSI images, with the smaller classes augmented. Needs a GPU.

# Resizing to 256 and cropping 224 keeps the middle 0.875. The paper does not say how its three filters are
# combined, so they run in the order in which it names them.
preprocess:
  {size: 224, crop: centre, centre_share: 0.875, filters: [gaussian, sobel, equalise], remove_marks: false, pad: false}
oversample: {method: augment, ratio: 1}
compare: {ablations: {with-marks: null}}

candidates:
  b7:
    family: fine-tune
    backbone: tf_efficientnet_b7.ra_in1k
    optimiser: adam
    learning_rate: 5e-5
    weight_decay: 0
    schedule: step
    schedule_epochs: 7
    schedule_factor: 0.1
    patience: 2
    # The paper's text gives none of the next three. The dropout is EfficientNet-B7's own.
    epochs: 25
    batch_size: 16
    dropout: 0.5
    augment: {flip: 0.9, rotate: 15, brightness: [0.8, 1.2], contrast: [0.8, 1.2], saturation: [0.8, 1.2], hue: 0.1}
