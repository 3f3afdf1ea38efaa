# No patches: one mean density for each sub-catalogue.
_target_: torchborg.nn.Poisson
