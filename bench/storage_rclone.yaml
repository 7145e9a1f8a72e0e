# What bench/storage_speed.py compares with.
channels:
  - conda-forge
dependencies:
  - rclone =1.73.3
