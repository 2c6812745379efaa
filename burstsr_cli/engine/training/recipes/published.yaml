# How most published burst networks are trained: L1, AdamW and a cosine schedule. For --network, on a GPU.
# The settings are those of Burstormer's training script (Dudhane et al. 2023), which takes one burst on each
# GPU and makes 300 passes over Zurich's photos. Accumulating stands in for four GPUs.
task: challenge
steps: 3500000
batch: 1
accumulate: 4
loss: l1
loss_clamp: true
optimiser: adamw
rate: 3.0e-4
schedule: cosine
weight_decay: 0.01
clip: 0.01
lettering_share: 0
synthesis: {frames: 14, size: 384}
