extends: osteosarcoma
name: paper-vgg16-xgboost
description: VGG16 features into XGBoost on osteosarcoma tiles, plain, augmented, with SMOTE and with ADASYN.

preprocess: {size: 224}
oversample: {method: none}

# The paper does not say which training data gave which result, so validation chooses. It names no layer and no
# settings for XGBoost: these are the last feature maps, averaged, and the defaults of XGBoost's own classifier.
candidates:
  plain: &boosted
    family: deep-features
    backbone: vgg16.tv_in1k
    classifier: xgboost
    trees: 100
    depth: 6
    learning_rate: 0.3
  augmented:
    <<: *boosted
    # The paper lists its augmentations without ranges.
    views: 4
    augment: {flip: 0.5, flip_vertical: 0.5, rotate: 20, zoom: [1, 1.3], brightness: [0.8, 1.2]}
  smote: {<<: *boosted, oversample: {method: smote}}
  adasyn: {<<: *boosted, oversample: {method: adasyn}}

# `oncoflow compare` compares these networks with the study, with an ANOVA.
compare:
  metric: accuracy
  candidates:
    resnet50: &network
      family: fine-tune
      backbone: resnet50.a1_in1k
      optimiser: adam
      learning_rate: 1e-4
      weight_decay: 0
      schedule: constant
      batch_size: 32
      # The paper's best epochs lie between 22 and 30.
      epochs: 30
    # It does not say which MobileNet, or give the layers of its small network.
    mobilenet: {<<: *network, backbone: mobilenetv2_100.ra_in1k}
    small-cnn: {<<: *network, backbone: plain_cnn, pretrained: false}
    vgg19: {<<: *network, backbone: vgg19.tv_in1k}
