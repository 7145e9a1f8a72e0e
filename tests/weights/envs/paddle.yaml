# What loads our files on an old stack: NumPy 1.23, Paddle and safetensors, with no ml_dtypes.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pip =26.2.1
  - pip:
      - numpy==1.23.5
      - paddlepaddle==3.3.1 ; platform_machine != "aarch64"
      - paddlepaddle==3.2.2 ; platform_machine == "aarch64" # the last with a wheel for Arm Linux
      - safetensors==0.8.0
