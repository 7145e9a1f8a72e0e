# TensorFlow itself, for `reader: tensorflow` and `library: tensorflow`. The tests' oracle runs here too.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - pip =26.2.1
  - pip:
      - tensorflow-cpu==2.22.0 ; platform_machine == "x86_64"
      - tensorflow==2.22.0 ; platform_machine != "x86_64" # on Arm, the CPU build has this name
      - keras==3.16.0
      - numpy==2.4.6
      - h5py==3.14.0
      - ml_dtypes==0.5.4
      - charset-normalizer==3.5.2
      - cramjam==2.11.0
      - google-crc32c==1.8.0
      - jinja2==3.1.6
      - pillow==12.3.0
      - safetensors==0.8.0
      - xxhash==4.1.0
