# What builds and tests Braid, from conda-forge, for those who are not root:
#
#   micromamba create -f environment.yml && micromamba activate braid    # or conda env create
#   scripts/test.sh --no-install
name: braid
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake >=3.25
  - ninja
  - openmpi
  - hdf5 * mpi_openmpi_*
  - onednn * omp_*
  - libhwy
  - libhwloc
  - pkg-config
  - libboost-devel
  - openssl
  - fmt
  - spdlog
  - nlohmann_json
  # For braid tokenize, and for text in eval and generate
  - transformers >=5
  - jinja2
  - pyarrow
  # For the tests
  - gtest
  - gmock
  - python >=3.11
  - numpy
  - h5py
