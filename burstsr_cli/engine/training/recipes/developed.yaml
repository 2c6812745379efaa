# developed-x2: the model for JPEG, HEIC and video frames, from handheld-x2's weights. Sized for a CPU.
task: developed
init: handheld-x2
steps: 5000
batch: 8
optimiser: muon
rate: 4e-4
warmup: 50
betas: [0.9, 0.99]
weight_decay: 0.03
clip: 1
fine: 128
coarse: 192
depths: [1, 2, 3]
knee: 0.03
short_share: 0.6
lettering_share: 0.14
synthesis: {frames: 18, size: 112, border: 16, max_enlargement: 1.6, grey_share: 0.05, linear_share: 0.12}
