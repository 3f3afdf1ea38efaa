# Exact Hamiltonian Monte Carlo.
defaults:
  - /sampler_schema@_here_

step_size: 0.035
length: 3.5
target_acceptance: 0.72
max_gradients: 512
