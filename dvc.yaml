# `check` always runs. It validates params.yaml, writes a fingerprint of each stage's version and external inputs,
# and copies the history for `dvc push`.
stages:
  check:
    cmd: '"flows/stage" check'
    always_changed: true
    outs: [.planktosift/fingerprints: {cache: false}, data/history: {persist: true}]
  ingest:
    cmd: '"flows/stage" ingest'
    deps: [.planktosift/fingerprints/ingest]
    params: [data.source, data.model, data.samples, data.split, data.class_level,
      image.size, image.colour, image.align, image.framing, image.bits]
    outs: [data/packed: {persist: true}]
  answers:
    cmd: '"flows/stage" answers'
    deps: [.planktosift/fingerprints/answers, data/packed/preprocessing.json]
    outs: [data/answers: {persist: true}]
  split:
    cmd: '"flows/stage" split'
    deps: [.planktosift/fingerprints/split, data/packed/index.parquet, data/answers/index.parquet]
    params: [data.source, data.split, data.junk, split]
    outs: [data/split: {persist: true}]
  stream:
    cmd: '"flows/stage" stream'
    deps: [.planktosift/fingerprints/stream, data/packed/preprocessing.json, data/split/roles.parquet, data/split/junk.json]
    params: [seed, train.unlabelled, watch.sources]
    outs: [data/stream: {persist: true}]
  generate:
    cmd: '"flows/stage" generate'
    deps: [.planktosift/fingerprints/generate, data/packed/images.npy, data/answers/images.npy, data/split/roles.parquet]
    params: [seed, outliers]
    outs: [data/auxiliary, reports/outliers.png]
  train:
    cmd: '"flows/stage" train'
    deps: [.planktosift/fingerprints/train, data/packed/images.npy, data/answers/images.npy, data/split/roles.parquet, data/auxiliary,
      data/stream/junk.json, data/stream/images.npy, data/stream/index.parquet]
    params: [seed, network, teacher, train]
    outs: [models/network]
  embed:
    cmd: '"flows/stage" embed'
    deps: [.planktosift/fingerprints/embed, data/packed/images.npy, data/answers/images.npy, data/split/roles.parquet, data/auxiliary,
      data/stream/images.npy, models/network]
    outs: [data/features]
  fit:
    cmd: '"flows/stage" fit'
    deps: [.planktosift/fingerprints/fit, data/split/roles.parquet, data/split/junk.json, data/features, models/network]
    params: [detector]
    outs: [models/bundle]
  evaluate:
    cmd: '"flows/stage" evaluate'
    deps: [.planktosift/fingerprints/evaluate, data/packed, data/split, data/features, models/network, models/bundle]
    outs: [reports/report.html, reports/classes.csv, reports/figures, reports/plots]
    metrics: [reports/metrics.json]
  register:
    cmd: '"flows/stage" register'
    always_changed: true
    deps: [models/bundle, reports/metrics.json]
    outs: [models/champion: {persist: true}]

plots:
  - training loss: {x: epoch, y: {reports/plots/training.json: [cross_entropy, outlier, anchor]}, y_label: loss}
  - calibration accuracy: {x: epoch, y: {reports/plots/training.json: calibration_accuracy}}
  - reports/figures
