# Texts and audio, with transformers' tokenizers but no PyTorch.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - pillow =12.3.0
  - charset-normalizer >=3.5.1,<=3.5.2 # 3.5.1 is pure Python, so Arm is sure to have it
  - jinja2 =3.1.6
  - pip
  - pip:
      - kaldi-native-fbank ==1.23.0
      - protobuf ==7.37.1 # this and sentencepiece read a tokenizer's .model file
      - pyarrow ==27.0.0
      - sentencepiece ==0.2.3
      - soundfile ==0.14.0
      - soxr ==1.2.0
      - transformers ==5.27.1
      - xxhash ==4.1.0
