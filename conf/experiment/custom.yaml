# @package _global_
# Your own survey: give galaxies=FILE and mask=FILE.
run_dir: runs/custom
