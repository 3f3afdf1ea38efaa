"""Hydra config groups; installed as torchborg.conf."""
