name: bus-uclm
description: Breast ultrasound in three classes, from BUS-UCLM.
modality: breast ultrasound images
classes: [benign, malignant, normal]
cancer: [malignant]
method: breast-multisite

data:
  known:
    - title: BUS-UCLM
      homepage: https://data.mendeley.com/datasets/7fvgj4jsp7/3
      licence: CC BY-NC 4.0 (its authors also state CC BY 4.0)
      citation: Vallez et al., 2025, doi:10.1038/s41597-025-04562-3.
      names: '([a-z]{4})_\d{3}\.'
      images: 683
      counts: {benign: 174, malignant: 90, normal: 419}
      by_hand: Download it from Mendeley Data, and pass the zip or its folder with --data.
      layout:
        patient_pattern: '([a-z]{4})_\d{3}\.\w+$'
        sheets:
          - {path: Image, label: Label}

# Its cancers come from 17 patients, so a test set holds three or four of them.
gate: {floors: {balanced_accuracy: 0.6, sensitivity: 0.4, auc: 0.7}}
