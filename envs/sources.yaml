# Unpacking archives, and datasets in Parquet or in arrays of pixels.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - backports.zstd =1.8.0
  - inflate64 =1.0.4
  - charset-normalizer >=3.5.1,<=3.5.2 # 3.5.1 is pure Python, so Arm is sure to have it
  - python-libarchive-c =5.3
  - libarchive =3.8.9
  - rarfile =4.2
  - numpy =2.4.6
  - pillow =12.3.0
  - scipy =1.17.1
  - pip
  - pip:
      - pyarrow ==27.0.0
