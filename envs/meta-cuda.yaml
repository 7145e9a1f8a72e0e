# envs/torch.yaml, for a machine with an NVIDIA GPU. PyPI's torch brings its own CUDA libraries.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
  - pip
  - pip:
      - torch ==2.14.1
      - torchvision ==0.29.1
      - timm ==1.0.32
