# timm and torchvision themselves, on the Pillow that envs/images.yaml pins.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
  - pytorch-cpu =2.13.0
  - torchvision =0.28.0=cpu*
  - timm =1.0.27
