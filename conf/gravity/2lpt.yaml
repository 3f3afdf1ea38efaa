# Second-order displacements on the light cone, in redshift space.
defaults:
  - /gravity_schema@_here_

order: 2
