# fast-x2: the model of `infer --fast`, pruned and distilled from handheld-x2. Sized for a CPU.
task: distilled
teacher: handheld-x2
steps: 20500
batch: 4
optimiser: muon
rate: 8e-4
warmup: 30
betas: [0.9, 0.99]
weight_decay: 0.03
clip: 1
fine: 64
coarse: 64
depths: [1, 2]
trust: 16
knee: 0.03
short_share: 0.4
lettering_share: 0.13
synthesis:
  frames: 14
  size: 128
  border: 16
  pattern_share: 0.15
  bracket_share: 0.12
  fringe_share: 0.25
  gain_share: 0.5
  vivid_share: 0.15
  clean_share: 0.3
  headroom: 5
