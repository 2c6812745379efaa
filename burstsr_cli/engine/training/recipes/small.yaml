# A narrow network for the challenge track, which learns in ten minutes on a laptop's CPU.
extends: challenge
minutes: 10
batch: 4
validations: 5
validation_size: 16
rate: 5.0e-3
warmup: 30
fine: 48
coarse: 48
depths: [1, 1, 1]
true_motion: true
synthesis: {size: 96, border: 8, max_shift: 8}
