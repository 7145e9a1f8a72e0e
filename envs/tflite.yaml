# Running TFLite models on the CPU.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - charset-normalizer >=3.5.1,<=3.5.2 # for a model's list of labels
  - pip
  - pip:
      - ai-edge-litert ==2.4.1
      - xxhash ==4.1.0
