# The depth denoiser, from nothing: the bundled model's first stage (docs/depth.md lists them all).
# With no --data it trains on generated scenes and simulated cameras.
task: depth
steps: 10000
batch: 4
validations: 20
crop: [80, 80]
loss: robust
optimiser: muon
rate: 0.006
warmup: 30
betas: [0.9, 0.99]
weight_decay: 0.02
clip: 1
model:
  prior: experts
  spans: [1, 3, 7, 15]
  data_weight: 0.25
  guide: 32
  snapper: 128
  blotches: true
  steps: 6
  step_size: 0.9
  momentum: 0.2
  learn_steps: true
  line_search: false
  precondition: true
