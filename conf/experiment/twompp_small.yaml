# @package _global_
# 2M++ to 183 Mpc/h in voxels of 8 Mpc/h, for a laptop.
defaults:
  - twompp
  - _self_

run_dir: runs/twompp_small
samples: 100
save_every: 3
box:
  shape: [56, 56, 56]
  size: [448, 448, 448]
  corner: [-224, -224, -224]
catalogues:
  bright_0: {z_max: 0.062}
gravity:
  steps: 3
