# The bundled model's second stage, and one side of the trial between the priors: a new prior on the guide,
# snapper and solver of a trained model. Give `--set borrow=RUN` the first stage's run.
extends: depth
borrow: depth-experts
steps: 1834
rate: 0.003
validations: 4
