"""torch's .pt files, read and written with NumPy alone."""

OLD_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # near the start, before torch 1.6
