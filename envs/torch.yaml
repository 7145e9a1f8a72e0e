# timm, torchvision and transformers themselves, on the Pillow that envs/images.yaml pins.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
  - pytorch-cpu =2.13.0
  - torchvision =0.28.0=cpu*
  - safetensors =0.8.0
  - pyyaml =6.0.3
  - charset-normalizer >=3.5.1,<=3.5.2 # 3.5.1 is pure Python, so Arm is sure to have it
  - jinja2 =3.1.6
  - pip
  - pip:
      - pillow ==12.3.0 # so that pip keeps it for the plugins
      - pillow-avif-plugin ==1.6.0
      - pillow-heif ==1.8.1
      - protobuf ==7.37.1 # this and sentencepiece read a tokenizer's .model file
      - sentencepiece ==0.2.3
      - soundfile ==0.14.0
      - soxr ==1.2.0
      - timm ==1.0.32
      - transformers ==5.27.1
      - xxhash ==4.1.0
