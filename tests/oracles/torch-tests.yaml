# envs/torch.yaml with all that tests add to it, so that they build one such env and not four.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
  - numba =0.68.0
  - llvmlite =0.50.0
  - pytorch-cpu =2.13.0
  - torchvision =0.28.0=cpu*
  - transformers =5.17.0
  - scipy =1.17.1
  - python-igraph =1.0.0
  - pytest =9.1.1
  - pip
  - pip:
      - timm ==1.0.32
      - onnx ==1.24.0
      - ultralytics-opencv-headless ==8.3.*
