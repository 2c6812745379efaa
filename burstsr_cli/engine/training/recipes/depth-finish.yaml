# The bundled model's last stage: give --init the run of depth-trial, which won.
extends: depth
init: depth-experts
seed: 1
steps: 8000
rate: 0.004
validations: 4
