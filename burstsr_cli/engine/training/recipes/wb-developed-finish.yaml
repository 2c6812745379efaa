# The bundled model's second stage, which adds colour charts and grey cards: give --init the run of wb-developed.
# Its last.safetensors is what ships: validation has no charts, so it may prefer the first stage.
extends: wb-developed
init: wb-developed
seed: 1
charts: 0.2
steps: 1600
rate: 0.003
