# challenge-x4: the model for NTIRE's challenge track, from scratch. For a GPU.
task: challenge
steps: 38720
batch: 32
optimiser: muon
rate: 1.4e-3
warmup: 150
betas: [0.9, 0.99]
weight_decay: 0.03
clip: 1
fine: 128
coarse: 192
depths: [1, 2, 3]
short_share: 0.15
lettering_share: 0.13
synthesis: {frames: 14, size: 384}
