# envs/torch.yaml and envs/meta.yaml together, with real graphs and a test runner.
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
  - scipy =1.17.1
  - python-igraph =1.0.0
  - pytest =9.1.1
