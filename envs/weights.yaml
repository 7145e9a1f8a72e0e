# Checkpoints to weight files, with no TensorFlow.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - cramjam =2.11.0
  - google-crc32c =1.8.0
  - h5py =3.16.0
  - ml_dtypes =0.5.4
  - safetensors =0.8.0
  - charset-normalizer >=3.5.1,<=3.5.2 # 3.5.1 is pure Python, so Arm is sure to have it
