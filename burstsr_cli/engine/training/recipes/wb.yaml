# White balance for your own camera, or for a benchmark's: fine-tunes the bundled model.
task: wb
init: wb-universal
known_lights: 1000
validation: 0.05
validations: 1  # a few dozen photos cannot tell checkpoints apart, so the last one is kept
augment:
  size: 40
  smallest_crop: 0.4
  turn: 15
  sharp: 1
  gains: 0.02
  sensors: 0.1
  flaws: 0.2
steps: 400
batch: 32
optimiser: muon
rate: 0.002
betas: [0.9, 0.99]
weight_decay: 0.05
warmup: 20
