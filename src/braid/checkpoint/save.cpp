#include <optional>

#include "braid/base/file.h"
#include "braid/checkpoint/hdf5.h"
#include "braid/checkpoint/store.h"
#include "braid/comm/host.h"
#include "braid/comm/mpi/group.h"

namespace braid::checkpoint {
namespace {

using hdf5::check;
using hdf5::Handle;

/// Collective.
hid_t create_file(const std::filesystem::path& path, MPI_Comm ranks) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS), "set up HDF5");
  check(H5Pset_fapl_mpio(access, ranks, MPI_INFO_NULL), "set up MPI-IO");
  // The default format has no checksums on its metadata.
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), "set up HDF5");
  return check(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), "create it");
}

/// Collective.
Handle create_dataset(hid_t file, const Shard& shard) {
  const std::string action = "create " + shard.path;
  const Handle link(H5Pcreate(H5P_LINK_CREATE), action);
  check(H5Pset_create_intermediate_group(link, 1), action);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), action);
  check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER), action);
  // Ranks' clocks differ, and all must write the same metadata.
  check(H5Pset_obj_track_times(creation, false), action);
  return {H5Dcreate2(file, shard.path.c_str(), H5T_IEEE_F32LE,
                     hdf5::make_space(sizes_of(shard.shape)), link, creation, H5P_DEFAULT),
          action};
}

}  // namespace

Store::Store(const comm::mpi::Session& session, Device& device)
    : Store(std::make_unique<comm::mpi::Group>(session), device) {}

Store::Store(std::unique_ptr<comm::mpi::Group> group, Device& device)
    : device_(device), group_(*group), communicator_(std::move(group)) {
  communicator_.stream().call(hdf5::silence);
}

// The ranks agree after each stage, so that none enters a collective HDF5 call that another will
// never reach. Transfers are independent: on a full disk, collective ones have reported success
// everywhere and left wrong data.
void Store::save(const std::filesystem::path& path, const Header& header,
                 std::span<const Shard> shards) {
  const auto write = [&] {
    hid_t file = H5I_INVALID_HID;  // No Handle: after a failure, closing it could hang.
    std::vector<Handle> datasets;
    std::vector<uint64_t> checksums(shards.size());
    comm::agree(communicator_, [&] { file = create_file(temporary_name(path), group_.handle()); });
    comm::agree(communicator_, [&] {
      hdf5::write_attribute(file, "format_version", kFormatVersion);
      hdf5::write_attribute(file, "step", header.step);
      hdf5::write_attribute(file, "config", header.config);
      hdf5::write_attribute(file, "data_fingerprint", header.data_fingerprint);
      for (const Shard& shard : shards) datasets.push_back(create_dataset(file, shard));
    });
    comm::agree(communicator_, [&] {
      for (size_t i = 0; i < shards.size(); ++i) {
        for_pieces(shards[i], [&](const Box& box, Address address) {
          const auto values = device_.download<float>(address, box.size());
          hdf5::write_box(datasets[i], box, values);
          checksums[i] += checksum(box, columns_of(shards[i].shape), values);
        });
      }
    });
    checksums = comm::all_reduce(communicator_, checksums);
    comm::agree(communicator_, [&] {
      for (size_t i = 0; i < shards.size(); ++i) {
        hdf5::write_attribute(datasets[i], "checksum", checksums[i]);
      }
      datasets.clear();
    });
    comm::agree(communicator_, [&] { check(H5Fflush(file, H5F_SCOPE_GLOBAL), "flush it"); });
    comm::agree(communicator_, [&] { check(H5Fclose(file), "close it"); });
    comm::on_first_rank(communicator_, [&] { commit_file(path); });
  };
  try {
    communicator_.stream().call(write);
  } catch (const comm::SharedError& error) {
    std::error_code ignored;
    std::filesystem::remove(temporary_name(path), ignored);
    throw comm::SharedError(
        fmt::format("saving {} failed: {}; check that the folder is writable and its disk has room",
                    path.string(), error.what()),
        error.status());
  }
}

}  // namespace braid::checkpoint
