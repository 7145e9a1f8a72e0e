# envs/torch.yaml, for a machine with an NVIDIA GPU.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
  - pytorch =2.13.0=cuda*
  - torchvision =0.28.0=cuda*
  - timm =1.0.27
