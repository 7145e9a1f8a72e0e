# A PaddleOCR preflight that builds and trains the model, with Paddle for the CPU.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - pip =26.2.1
  - pip:
      - charset-normalizer ==3.5.2
      - lmdb ==3.0.0
      - numpy ==2.3.5 # under 2.4, Paddle cannot turn a tensor of shape [1] into a number
      - opencv-python-headless ==5.1.0.95
      - paddlepaddle ==3.3.1 ; platform_machine != "aarch64"
      - paddlepaddle ==3.2.2 ; platform_machine == "aarch64" # the last with a wheel for Arm Linux
      - pyyaml ==6.0.5
      # What a PaddleOCR checkout imports.
      - albumentations ==2.0.8
      - pillow ==12.3.0
      - pyclipper ==1.4.0
      - rapidfuzz ==4.0.1
      - requests ==2.34.2
      - scikit-image ==0.26.0
      - scipy ==1.17.1
      - shapely ==2.2.0
      - tqdm ==4.70.2
