# @package _global_
# 2M++ to 197 Mpc/h in voxels of 7.5 Mpc/h, for a laptop.
defaults:
  - twompp
  - _self_

run_dir: runs/twompp_small
samples: 120
save_every: 3
box:
  shape: [64, 64, 64]
  size: [480, 480, 480]
  corner: [-240, -240, -240]
catalogues:
  bright_0: {z_max: 0.067}
gravity:
  steps: 4
