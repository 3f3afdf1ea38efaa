# @package _global_
# The nearby Universe from 2M++, as in Jasche & Lavaux (2019); see docs/twompp.md.
defaults:
  - override /gravity: pm
  - override /bias: broken_power_law

run_dir: runs/twompp
box:
  shape: [256, 256, 256]
  size: [677.7, 677.7, 677.7]
  corner: [-338.85, -338.85, -338.85]
patch_nside: 0 # sky patches would hold a handful of galaxies, and erase the dipole that moves the observer

landmarks: # RA, Dec, and the redshift in the CMB's frame
  Coma: [194.93, 27.94, 0.0240]
  Perseus: [49.95, 41.52, 0.0174]
  Norma: [243.59, -60.87, 0.0160]

# Two ranges of K, times eight of absolute K.
catalogues:
  bright_0:
    <<: &bright
      <<: &both
        galaxies: ${data_dir}/twompp/2MPP.txt # its last column is the redshift in the CMB's frame
        schechter: {m_star: -23.28, alpha: -0.94}
        shells: 1
        split_caps: false
        mask_nside: 256
        z_min: 0
        z_max: ${catalogues.bright_0.z_max}
      mask: ${data_dir}/twompp/completeness_11_5.fits.gz
    z_max: 0.1 # of all sixteen
    magnitudes: {apparent: [0, 11.5], absolute: [-21.5, -21]}
  bright_1: {<<: *bright, magnitudes: {apparent: [0, 11.5], absolute: [-22, -21.5]}}
  bright_2: {<<: *bright, magnitudes: {apparent: [0, 11.5], absolute: [-22.5, -22]}}
  bright_3: {<<: *bright, magnitudes: {apparent: [0, 11.5], absolute: [-23, -22.5]}}
  bright_4: {<<: *bright, magnitudes: {apparent: [0, 11.5], absolute: [-23.5, -23]}}
  bright_5: {<<: *bright, magnitudes: {apparent: [0, 11.5], absolute: [-24, -23.5]}}
  bright_6: {<<: *bright, magnitudes: {apparent: [0, 11.5], absolute: [-24.5, -24]}}
  bright_7: {<<: *bright, magnitudes: {apparent: [0, 11.5], absolute: [-25, -24.5]}}
  faint_0:
    <<: &faint
      <<: *both
      mask: ${data_dir}/twompp/completeness_12_5.fits.gz
    magnitudes: {apparent: [11.5, 12.5], absolute: [-21.5, -21]}
  faint_1: {<<: *faint, magnitudes: {apparent: [11.5, 12.5], absolute: [-22, -21.5]}}
  faint_2: {<<: *faint, magnitudes: {apparent: [11.5, 12.5], absolute: [-22.5, -22]}}
  faint_3: {<<: *faint, magnitudes: {apparent: [11.5, 12.5], absolute: [-23, -22.5]}}
  faint_4: {<<: *faint, magnitudes: {apparent: [11.5, 12.5], absolute: [-23.5, -23]}}
  faint_5: {<<: *faint, magnitudes: {apparent: [11.5, 12.5], absolute: [-24, -23.5]}}
  faint_6: {<<: *faint, magnitudes: {apparent: [11.5, 12.5], absolute: [-24.5, -24]}}
  faint_7: {<<: *faint, magnitudes: {apparent: [11.5, 12.5], absolute: [-25, -24.5]}}
