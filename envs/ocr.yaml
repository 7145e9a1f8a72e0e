# A PaddleOCR preflight with `check_model: false`. OpenCV is its makers' build, as PaddleOCR's is.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - pip =26.2.1
  - pip:
      - charset-normalizer ==3.5.2
      - lmdb ==3.0.0
      - numpy ==2.4.6
      - opencv-python-headless ==5.1.0.95
      - pyyaml ==6.0.5
