# A real S3 server for the tests.
channels:
  - conda-forge
dependencies:
  - seaweedfs =4.18
