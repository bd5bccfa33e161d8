name: bus-bra
description: Breast ultrasound from BUS-BRA, benign against malignant.
modality: breast ultrasound images
classes: [benign, malignant]
cancer: [malignant]
method: breast-multisite

data:
  known:
    - title: BUS-BRA
      homepage: https://zenodo.org/records/8231412
      licence: CC BY 4.0
      citation: Gómez-Flores et al., 2024, doi:10.1002/mp.16812.
      names: '(?:bus|mask)_(\d{4})-[lrs]\.'
      images: 1875
      counts: {benign: 1268, malignant: 607}
      files:
        - url: https://zenodo.org/records/8231412/files/BUSBRA.zip
          sha256: ba3e6ed19cc37c682d8d39e25435bbf8a555a12cb7e641b5f2117685c95580ff
      by_hand: Download BUSBRA.zip from Zenodo, and pass it with --data.
      layout:
        sheets:
          - {files: bus_data.*, path: ID, label: Pathology, patient: Case, extra: {birads: BIRADS, device: Device}}

evaluation:
  subgroups: {device: []}
  reader: {column: birads, title: the radiologists' BI-RADS, scale: [2, 3, 4, 5], cancer_from: 4}
