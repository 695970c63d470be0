format: jb-book
root: book/index
parts:
  - caption: Results
    chapters:
      - file: book/scoreboard
      - file: book/choices
  - caption: I. Noise on the targets
    chapters:
      - file: notebooks/em_theorems
      - file: notebooks/nem_algorithm
      - file: notebooks/nem_curves
      - file: notebooks/nem_scale
      - file: notebooks/nem_samples
  - caption: II. Threshold networks
    chapters:
      - file: notebooks/threshold_neuron
      - file: notebooks/threshold_wave
      - file: notebooks/threshold_peaks
      - file: notebooks/threshold_regression
      - file: notebooks/threshold_mnist
  - caption: III. Beyond the papers
    chapters:
      - file: notebooks/nem_why
      - file: notebooks/nem_better
      - file: notebooks/nem_layers
      - file: notebooks/comparators
      - file: notebooks/noise_families
      - file: notebooks/deep_thresholds
      - file: notebooks/your_data
  - caption: Manual
    chapters:
      - file: book/manual/nem
      - file: book/manual/thresholds
      - file: book/manual/comparing
      - file: book/manual/building
      - file: book/manual/extending
      - file: book/manual/api
  - caption: About
    chapters:
      - file: notebooks/performance
      - file: book/status
      - file: book/credits
