# The bundled white-balance model for developed pictures, first stage. Give --data a folder of photos whose colours are right.
# The bundled weights also had INTEL-TAU's thumbnails: --set labelled=FOLDER --set "cameras=tau-*".
task: wb-developed
model: {side: 48, width: 64, caution: 1.25}  # the caution was chosen on the validation photos
labelled_share: 0.35
steps: 9500
batch: 48
validations: 1  # a few dozen photos cannot tell checkpoints apart, so the last one is kept
optimiser: muon
rate: 0.008
betas: [0.9, 0.99]
weight_decay: 0.1
warmup: 30
