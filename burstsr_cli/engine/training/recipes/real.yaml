# Fine-tunes handheld-x2 on BurstSR's training split, by the mean aligned error. For a GPU.
task: real
init: handheld-x2
steps: 10000
batch: 8
optimiser: muon
rate: 1.0e-4
warmup: 150
betas: [0.9, 0.99]
clip: 1
knee: 0.03
frames: 14
crop: 56
flow: auto
