# Reading raw datasets and task databases, and writing .pt files. SciPy reads SVHN.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - scipy =1.17.1
  - charset-normalizer >=3.5.1,<=3.5.2 # 3.5.1 is pure Python, so Arm is sure to have it
