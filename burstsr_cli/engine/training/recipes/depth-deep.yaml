# The deep prior in place of the field of experts.
extends: depth
steps: 2000
model:
  prior: deep
  width: 18
  kernel: 3
