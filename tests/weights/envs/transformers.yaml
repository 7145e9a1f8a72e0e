# Hugging Face's BERT, on the packages that envs/torch.yaml has already downloaded.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - numpy =2.4.6
  - pytorch-cpu =2.13.0
  - transformers =5.17.0
