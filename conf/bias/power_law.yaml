# (1 + δ)^β.
_target_: torchborg.nn.PowerLawBias
