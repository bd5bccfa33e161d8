name: breast-multisite
description: Breast ultrasound in three classes, from four hospitals.
modality: breast ultrasound images
classes: [benign, malignant, normal]
cancer: [malignant]
method: busi

data:
  sources:
    busi: {study: busi}
    breast-usg: {study: breast-usg}
    bus-uclm: {study: bus-uclm}
    bus-bra: {study: bus-bra}

gate: {floors: {balanced_accuracy: 0.7, sensitivity: 0.6, auc: 0.8}}
