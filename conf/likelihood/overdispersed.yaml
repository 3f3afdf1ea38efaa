# Patch amplitudes are marginalised, and the counts may scatter more than Poisson.
_target_: torchborg.nn.Overdispersed
