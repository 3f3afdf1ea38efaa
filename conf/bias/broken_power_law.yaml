# A power law that is cut off in voids (Neyrinck et al. 2014).
_target_: torchborg.nn.BrokenPowerLawBias
