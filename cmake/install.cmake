# The program, and beside it the same tree as in the repository, so that the example configs find
# the text that they train on: Braid's own manual and sources.

set_target_properties(braid PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS braid)
if(braid_has_cuda)
  install(TARGETS braid_cuda LIBRARY DESTINATION ${backend_dir})
  # NVIDIA's libraries often come in no package, and only a job on a GPU needs them.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CUDAToolkit_LIBRARY_DIR})
endif()
install(DIRECTORY configs docs examples src apps DESTINATION ${CMAKE_INSTALL_DATADIR}/braid
        PATTERN __pycache__ EXCLUDE)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/braid)
install(PROGRAMS scripts/slurm/train.sbatch DESTINATION ${CMAKE_INSTALL_DATADIR}/braid/scripts/slurm)

install(PROGRAMS scripts/tokenize_text.py DESTINATION ${CMAKE_INSTALL_DATADIR}/braid/scripts)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Braid project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Distributed training of transformers with mHC, on CPUs and GPUs")
set(CPACK_PACKAGE_DESCRIPTION "It runs under mpirun or Slurm, and comes with HCCL-compatible libraries.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
