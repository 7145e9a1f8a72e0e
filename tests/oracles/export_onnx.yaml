# envs/torch.yaml, and onnx for exporting a model.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
  - pytorch-cpu =2.13.0
  - torchvision =0.28.0=cpu*
  - huggingface_hub =1.32.0
  - safetensors =0.8.0
  - pyyaml =6.0.3
  - pip
  - pip:
      - timm ==1.0.32
      - onnx ==1.24.0
