# Running ONNX models on the CPU.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - pip
  - pip:
      - onnx ==1.24.0
      - onnxruntime ==1.32.0
      - xxhash ==4.1.0
