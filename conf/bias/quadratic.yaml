# Eq. 3-7: a positive quadratic form in the density on two scales.
_target_: torchborg.nn.QuadraticBias
