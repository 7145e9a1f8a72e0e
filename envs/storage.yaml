# Fetching from, and publishing to, object storage and web servers.
channels:
  - conda-forge
dependencies:
  - python =3.11.17
  - pydantic =2.14.1
  - botocore =1.43.107
  - certifi =2026.10.18
  - huggingface_hub =1.32.0
  - requests =2.34.2
  - urllib3 =2.8.0
  - pip
  - pip:
      - xxhash ==4.1.0
