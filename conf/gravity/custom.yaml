# Your nn.Module, built as _target_(box, cosmology, **options).
_target_: ???
