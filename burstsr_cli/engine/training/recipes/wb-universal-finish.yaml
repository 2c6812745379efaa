# The bundled white-balance model's second stage: give --init the run of wb-universal.
extends: wb-universal
init: wb-universal
seed: 1
augment: {size: 48, painted: 0.12, blurred: 0.35}
steps: 3000
rate: 0.002
validations: 1
