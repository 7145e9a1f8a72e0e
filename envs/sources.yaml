# Unpacking archives.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - backports.zstd =1.8.0
  - inflate64 =1.0.4
  - charset-normalizer =3.5.2
