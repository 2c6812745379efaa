# The bundled white-balance model: INTEL-TAU's three cameras, through simulated sensors.
task: wb
cameras: tau-*
validation: 0.04
model: {trunk: pixels, side: 64, pooling: separate, width: 64, passes: 2}
augment:
  size: 32
  smallest_crop: 0.55
  turn: 15
  sideways: 0.1
  sharp: 0.7
  gains: 0.25
  sensors: 0.3
  wild: 0.1
  developed: 0.12
  flaws: 0.3
steps: 16000
batch: 64
optimiser: muon
rate: 0.008
betas: [0.9, 0.99]
weight_decay: 0.05
warmup: 30
