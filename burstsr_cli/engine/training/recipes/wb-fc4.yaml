# FC4 as published (Hu, Wang and Lin 2017), for full-size photos. Needs `burstsr download squeezenet`.
# The augmentation's defaults are the paper's. Other poolings: --set model.pooling=separate or uniform.
task: wb
imagenet: squeezenet
model: {trunk: squeezenet, side: 730, pooling: length}  # half the short side of a Gehler-Shi 5D photo
steps: 50000
batch: 16
optimiser: adam
rate: 0.0003
trunk_rate: 0.1
schedule: constant
weight_decay: 0.000057
