# handheld-x2: the model for real cameras, from challenge-x4's weights. For a GPU.
task: handheld
init: challenge-x4
steps: 25428
batch: 32
optimiser: muon
rate: 1.1e-3
warmup: 150
betas: [0.9, 0.99]
weight_decay: 0.03
clip: 1
fine: 128
coarse: 192
depths: [1, 2, 3]
knee: 0.03
short_share: 0.5
lettering_share: 0.13
synthesis:
  frames: 14
  size: 256
  pattern_share: 0.18
  bracket_share: 0.15
  fringe_share: 0.25
  gain_share: 0.5
  headroom: 5
