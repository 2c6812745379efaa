# The settings of Belanger, Yang and McCallum's denoising example. It wants a GPU.
task: depth
steps: 5000
batch: 10
crop: [96, 128]
loss: squared
optimiser: adam
rate: 0.001
schedule: constant
clip: 1
model:
  prior: deep
  spans: []
  neighbours: 5x5
  width: 25
  kernel: 5
  data_weight: 1
  guide: 0
  snapper: 0
  steps: 20
  step_size: 0.1
  momentum: 0
  learn_steps: false
  line_search: true
  precondition: false
