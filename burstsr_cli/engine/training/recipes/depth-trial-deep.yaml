# The other side of the trial: the deep prior from the same start, with as many steps as take the same CPU time.
extends: depth-trial
steps: 715
model:
  prior: deep
