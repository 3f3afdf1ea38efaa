# Eq. 10. On real galaxies it loses about a quarter of the power.
_target_: torchborg.nn.RobustPoisson
