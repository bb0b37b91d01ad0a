# Change a value, then run `dvc repro`: only the stages that use it run again.

seed: 0                     # for the outliers and training

data:
  source: demo              # any source with labels; or demo (synthetic), or zoolake; empty if you have no labels yet
  model:                    # a bundle from `init --model`, which training then adapts in place of making a new network
  split:                    # your own table of path, label and role, if you have one
  samples:                  # your table of samples, if the images' folders or names tell their sample
  junk: []                  # classes to learn and name, but not count as taxa
  class_level: auto         # which folders are the classes: 1 for the top ones, 2 for those inside them, or last

image:
  size: 96                  # the side of the network's input, in pixels
  colour: auto              # grey, rgb, or auto: rgb only if nearly every image has colour
  align: true               # turn each object's long axis onto the diagonal; false keeps it as imaged
  framing: 2                # 2 settles each object's pose; 1 is the framing of release 0.3
  bits:                     # the camera's depth, if files hold more than 8 bits; empty settles it from the images
  pixel_um:                 # the side of a pixel in micrometres, where the instrument's files give none

split:
  seed: 0                   # changing this, a share or groups makes a new split
  test: 0.15                # the share of each class to evaluate on
  calibration: 0.1          # the share to set the threshold on
  groups: true              # keep images of one sample, or of one minute, on one side
  particles: []             # classes of bubbles and debris, only to evaluate rejection on
  novel: []                 # taxa to hide from training, likewise
  auxiliary: []             # classes to serve as outliers, if outliers.kind is real
  ignore: []                # classes to leave out

outliers:
  kind: rfnb                # rotation, flips, noise and blur; or rfn, rfb, arithmetic, geometric, real
  count: 4000
  chimeras: 0.5             # the share that are instead blends and warps of organisms

network:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k  # any timm model, or wrn_40_2
  weights: pretrained       # pretrained, none, or the path of a timm checkpoint
  dense: []                 # the widths of any dense layers before the last
  dropout: 0.0
  partners: []              # further timm models, which train beside the backbone and vote with it
  flips: false              # score each image in four poses: fewer errors, at four times the cost

teacher:
  frozen: convnext_tiny.fb_in22k  # the timm model that sorts the stream; empty has the backbone do it, faster and worse
  tuned: []                 # large timm models that first train on the library, and then label it and the stream
  size: 140                 # the side of their input
  epochs: 10

train:
  loss: cka                 # or ce_kl, ce, oe, oecc, cac
  epochs: 8
  min_steps: 1000           # a small set gets more epochs, until it has had this many batches
  batch_size: 64
  outliers_per_batch: 16
  optimizer: muon           # or adamw, or sgd, with momentum 0.9
  learning_rate: 0.004      # the peak, between a linear rise and a linear fall
  last_layer_share: 1.0     # the share of that rate at which a pretrained backbone's last layer learns
  first_layer_share: 0.03   # and its first; those between fall evenly
  weight_decay: 0.05
  kl_weight: 0.5            # CKA: how hard outliers are pushed towards no class
  anchor_weight: 0.1        # CKA: how hard known images are pulled to their class's mean
  balance: 0.5              # 0 draws classes as often as they occur, 1 draws all equally often
  unlabelled: 20000         # how many images of watch.sources training also learns from; 0 for none
  round_share: 0.1          # the share of a full training's steps that `planktosift learn` takes
  device: auto              # or cpu, cuda, mps
  precision: auto           # or float32, bfloat16, float16

detector:
  name: pattern             # or fused, mahalanobis, mahalanobis_plus, relative_mahalanobis, knn, vim, cac, msp, energy
  keep: 0.95                # the share of known taxa that the threshold keeps
  by_class: true            # allow more strangeness in taxa whose own images vary more
  junk_weight: 1.0          # how much likeness to a junk class counts against a taxon

promotion:
  automatic: true           # a challenger that passes the gate becomes champion; false waits for `planktosift promote`

ask:
  rule: mixed               # or U3DAL's: random, uncertainty, diversity, unknown_unknown
  weekly_budget: 500        # how many images a week `watch` queues for review
  total_budget:             # stop asking for good after this many
  buffer: 200               # a scheduled round waits for this many new labels
  uncertainty: 0.7          # U3DAL's thresholds, between 0 and 1
  diversity: 0.5

watch:
  sources: []               # the folders and s3:// prefixes where new images arrive
  samples:                  # a table of their samples' time, place, depth and volume
  settle_seconds: 10        # a file must stay unchanged this long to count as complete
  rescore: true             # a new champion also scores the files that earlier ones saw

schedules:                  # for `planktosift up`, in cron's notation and in quotes; empty runs only on demand
  watch: "*/10 * * * *"
  learn: "5 2 * * *"
  report: "5 6 * * *"
  train:
  timezone: UTC
