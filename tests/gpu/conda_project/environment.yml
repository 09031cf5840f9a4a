channels: [conda-forge]
dependencies:
  - python=3.12
  - liblightgbm=4.6.0=cuda*
variables:
  TREES: "20"
