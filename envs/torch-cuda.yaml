# timm's and transformers' models on an NVIDIA GPU. PyPI's torch brings CUDA 13's libraries.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
  - charset-normalizer >=3.5.1,<=3.5.2 # 3.5.1 is pure Python, so Arm is sure to have it
  - jinja2 =3.1.6
  - pip
  - pip:
      - protobuf ==7.37.1 # this and sentencepiece read a tokenizer's .model file
      - sentencepiece ==0.2.3
      - torch ==2.14.1
      - torchvision ==0.29.1
      - timm ==1.0.32
      - transformers ==5.27.1
      - xxhash ==4.1.0
