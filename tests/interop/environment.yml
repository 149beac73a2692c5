# The programs that scripts/check-interop.sh tries Braid against.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pytorch-cpu
  - transformers >=5
  - pyarrow
  - tensorboard
  - h5py
  - selenium
  - pytest
  - pip
  - scikit-build-core
  - python-build
