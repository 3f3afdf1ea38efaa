# A particle-mesh solver, for voxels under about 10 Mpc/h.
defaults:
  - /pm_schema@_here_
