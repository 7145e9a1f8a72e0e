# Images to tensors. Pillow's version decides the bytes: see docs/images.md before changing it.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
