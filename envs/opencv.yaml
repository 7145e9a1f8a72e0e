# Recipes that use OpenCV. Its makers' build is what people's own scripts run, and it is small.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - numpy =2.4.6
  - pillow =12.3.0
  - libjpeg-turbo =3.2.0
  - numba =0.68.0
  - llvmlite =0.50.0
  - charset-normalizer >=3.5.1,<=3.5.2 # 3.5.1 is pure Python, so Arm is sure to have it
  - jinja2 =3.1.6
  - pip
  - pip:
      - opencv-python-headless ==5.1.0.95
      - pillow ==12.3.0 # so that pip keeps it for the plugins
      - pillow-avif-plugin ==1.6.0
      - pillow-heif ==1.8.1
      - xxhash ==4.1.0
