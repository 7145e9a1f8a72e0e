# Running ONNX models on an NVIDIA GPU, with the same CUDA libraries as envs/torch-cuda.yaml gets.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - pip
  - pip:
      - nvidia-cublas ==13.1.1.3
      - nvidia-cuda-nvrtc ==13.0.88
      - nvidia-cuda-runtime ==13.0.96
      - nvidia-cudnn-cu13 ==9.24.0.43
      - nvidia-cufft ==12.0.0.61
      - nvidia-curand ==10.4.0.35
      - onnx ==1.24.0
      - onnxruntime-gpu ==1.32.0
      - xxhash ==4.1.0
