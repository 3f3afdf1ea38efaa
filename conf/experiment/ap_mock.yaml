# @package _global_
# Ω_m and w₀ from the geometry of a mock at the density of BOSS; see docs/alcock_paczynski.md.
run_dir: runs/ap_mock
z_min: 0.5
z_max: 0.8
shells: 1
padding: 40
chains: 2
samples: 400
ap:
  enabled: true
  omega_m: [0.15, 0.55]
  w0: [-1.15, -0.75]
  velocity_bias: null
  geometry_only: true # as in the talk: the mock and the model keep the fiducial spectrum and growth
mock:
  enabled: true
  omega_m: 0.31
  w0: -0.9
  cell: 15.6
  radius: 14
  centre: [0, 0]
