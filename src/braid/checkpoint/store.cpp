#include "braid/checkpoint/store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>
#include <set>

#include "braid/base/deadline.h"
#include "braid/base/file.h"
#include "braid/base/units.h"
#include "braid/checkpoint/aggregation.h"
#include "braid/checkpoint/reading.h"
#include "braid/comm/mpi/mpi_transport.h"
#include "braid/comm/topology/interfaces.h"
#include "braid/device/host_device.h"

namespace braid::checkpoint {
namespace {

using hdf5::check;
using hdf5::Handle;
using namespace std::chrono_literals;

constexpr double kGraceSeconds = 1;

/// All ranks call it together.
hid_t create_shared_file(const std::filesystem::path& path, MPI_Comm ranks) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS), "set up HDF5");
  check(H5Pset_fapl_mpio(access, ranks, MPI_INFO_NULL), "set up MPI-IO");
  // The default format has no checksums on its metadata.
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), "set up HDF5");
  return check(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), "create it");
}

void write_header(hid_t file, const Header& header) {
  hdf5::write_attribute(file, "format_version", kFormatVersion);
  hdf5::write_attribute(file, "step", header.step);
  hdf5::write_attribute(file, "config", header.config);
  hdf5::write_attribute(file, "data_fingerprint", header.data_fingerprint);
  hdf5::write_attribute(file, "data_position", header.position.value().in_data);
  hdf5::write_attribute(file, "tokens", header.position.value().tokens);
  hdf5::write_attribute(file, "history", to_text(header.history));
}

/// A header as bytes, for other ranks. Unlike JSON, CBOR takes a config that is not UTF-8.
std::string pack_header(const Header& header) {
  const DataPosition position = header.position.value_or(DataPosition{});
  const nlohmann::json fields{
      header.step,      header.config,   header.data_fingerprint, header.position.has_value(),
      position.in_data, position.tokens, to_text(header.history)};
  std::string bytes;
  nlohmann::json::to_cbor(fields, bytes);
  return bytes;
}

Header unpack_header(const std::string& bytes) {
  const auto fields = nlohmann::json::from_cbor(bytes);
  Header header{fields[0], fields[1], fields[2], {}, parse_history(fields[6].get<std::string>())};
  if (fields[3]) header.position = DataPosition{fields[4], fields[5]};
  return header;
}

/// Reserves the file's space where the file system can. A full disk is then found at once and named
/// as such, which HDF5 would not do.
void reserve(const std::filesystem::path& path, std::span<const Shard> shards) {
  int64_t bytes = 0;
  for (const Shard& shard : shards) bytes += size_of(shard.shape) * size_of(DType::F32);
  const File file(path, O_WRONLY);
  if (::fallocate(file.descriptor(), 0, 0, bytes) != 0 && (errno == ENOSPC || errno == EDQUOT))
    file.fail(fmt::format("reserve {} for", format_bytes(bytes)));
}

}  // namespace

/// The file that a save writes, under its temporary name, also if its folder is moved meanwhile.
class Store::Partial {
 public:
  explicit Partial(const std::filesystem::path& path)
      : path_(temporary_name(path)), folder_(path.parent_path(), O_PATH) {}

  std::filesystem::path path() const {
    return folder_.is_at(path_.parent_path()) ? path_ : by_link();
  }
  /// ROMIO takes what precedes a colon for the name of a file system.
  std::filesystem::path path_for_mpi() const {
    return path_.string().find(':') == std::string::npos ? path() : by_link();
  }

 private:
  std::filesystem::path by_link() const { return folder_.link() / path_.filename(); }

  std::filesystem::path path_;
  File folder_;
};

Store::Store(const comm::mpi::Session& session, Device& device, double timeout_seconds)
    : Store(std::make_unique<comm::mpi::MpiTransport>(session, timeout_seconds,
                                                      comm::mpi::Waiting::Sleeps),
            device, timeout_seconds) {}

Store::Store(std::unique_ptr<comm::mpi::MpiTransport> transport, Device& device,
             double timeout_seconds)
    : device_(device),
      timeout_seconds_(timeout_seconds),
      transport_(*transport),
      communicator_(std::move(transport)) {
  communicator_.stream().call(hdf5::silence);
}

bool Store::is_save_done() const {
  return is_saving() && saving_.wait_for(0s) == std::future_status::ready;
}

std::future<void> Store::start(std::function<void()> work) {
  note_progress();
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
  std::future<void> result = task->get_future();
  communicator_.stream().launch([task] { (*task)(); });
  return result;
}

// HDF5's own collectives, and a dead file system, have no timeout. The communicator's timeout comes
// a little sooner than this one, since its error can name the rank.
void Store::await(std::future<void> result) const {
  Deadline deadline(timeout_seconds_ + kGraceSeconds);
  for (double seen = progressed_at_; result.wait_for(100ms) != std::future_status::ready;) {
    if (const double last = progressed_at_; std::exchange(seen, last) != last)
      deadline = Deadline(timeout_seconds_ + kGraceSeconds);
    if (!deadline.has_passed()) continue;
    throw Error(
        "reading or writing a file has got nowhere for comm.timeout, {} s; a rank or the file "
        "system is frozen",
        timeout_seconds_);
  }
  result.get();
}

void Store::agree(const std::function<void()>& work) {
  comm::agree(communicator_, [&] {
    work();
    note_progress();
  });
  note_progress();
}

void Store::note_progress() { progressed_at_ = now_seconds(); }

// The ranks agree after each stage, so that none enters a collective HDF5 call that another will
// never reach. Transfers are independent: on a full disk, collective ones have reported success
// everywhere and left wrong data.
void Store::write(const Partial& partial, const Header& header, std::span<const Shard> shards) {
  const bool is_first = communicator_.rank() == 0;
  hid_t file = H5I_INVALID_HID;  // No Handle: after a failure, closing it could hang.
  std::vector<Handle> datasets;
  // The ranks of a killed job may still be writing to the file that it left.
  agree([&] {
    if (is_first) std::filesystem::remove_all(partial.path());
  });
  agree([&] { const File may_write(partial.path(), O_WRONLY | O_CREAT); });
  agree([&] { file = create_shared_file(partial.path_for_mpi(), transport_.handle()); });
  agree([&] {
    write_header(file, header);
    for (const Shard& shard : shards)
      datasets.push_back(hdf5::create_dataset(file, shard.path, sizes_of(shard.shape)));
    if (is_first) reserve(partial.path(), shards);
  });

  std::vector<uint64_t> checksums(shards.size());
  uint64_t faults = 0;
  const auto put = [&](const Piece& piece) {
    const auto& [i, box, values] = piece;
    hdf5::write_box(datasets[i], box, values);
    checksums[i] += checksum(box, columns_of(shards[i].shape), values);
    faults += are_finite(values) ? 0 : 1;
    note_progress();
  };
  Aggregation aggregation(communicator_, shards);
  agree([&] {
    for (size_t i = 0; i < shards.size(); ++i) {
      if (aggregation.covers(i)) continue;
      for_chunks(shards[i], [&](const Box& box, Address address) {
        put({i, box, HostDevice().download<float>(address, box.size())});
      });
    }
  });
  for (int64_t round = 0; round < aggregation.rounds(); ++round) {
    const std::optional<Piece> block = aggregation.assemble(round);
    agree([&] {
      if (block) put(*block);
    });
  }
  if (comm::all_reduce(communicator_, {faults})[0] > 0) {
    throw Diverged(header.step,
                   "whose update left weights that are not finite; they were not saved");
  }
  checksums = comm::all_reduce(communicator_, checksums);
  agree([&] {
    for (size_t i = 0; i < shards.size(); ++i)
      hdf5::write_attribute(datasets[i], "checksum", checksums[i]);
    datasets.clear();
  });
  agree([&] { check(H5Fflush(file, H5F_SCOPE_GLOBAL), "flush it"); });
  agree([&] { check(H5Fclose(file), "close it"); });
}

void Store::start_save(std::filesystem::path path, Header header, std::vector<Shard> shards,
                       EventPtr filled, std::function<void()> commit) {
  saving_ =
      start([this, path = std::move(path), header = std::move(header), shards = std::move(shards),
             filled = std::move(filled), commit = std::move(commit)] {
        const double begin = now_seconds();
        std::optional<Partial> partial;
        try {
          agree([&] { partial.emplace(path); });
          if (filled) filled->synchronize();
          write(partial.value(), header, shards);
          agree([&] {
            if (communicator_.rank() == 0) commit();
          });
        } catch (const comm::SharedError& error) {
          std::error_code ignored;
          const auto space = std::filesystem::space(path.parent_path(), ignored);
          const bool is_full = space.capacity > 0 && space.available == 0;
          // Emptied first, since HDF5 still holds it open, and status.json needs room.
          if (communicator_.rank() == 0 && partial) {
            std::filesystem::resize_file(partial->path(), 0, ignored);
            std::filesystem::remove(partial->path(), ignored);
          }
          if (dynamic_cast<const Diverged*>(&error) != nullptr) throw;
          throw comm::SharedError(
              fmt::format("{} {} failed: {}; {}", shards.empty() ? "a trial save to" : "saving",
                          path.string(), error.what(),
                          is_full ? "there is no space left on its disk"
                                  : "check that the folder is writable and its disk has room"),
              1);
        }
        save_seconds_ = now_seconds() - begin;
      });
  // A Deadline needs more looks than one in each step.
  saving_ = std::async(std::launch::async, &Store::await, this, std::move(saving_));
}

void Store::try_saving(const std::filesystem::path& path) {
  start_save(path, {.position = DataPosition{}}, {}, nullptr,
             [path] { std::filesystem::remove(temporary_name(path)); });
  finish_save();
}

double Store::finish_save() {
  saving_.get();
  return save_seconds_;
}

void Store::dump(const std::filesystem::path& path, const Arrays& arrays) {
  const auto write = [&] {
    std::filesystem::create_directories(path.parent_path());
    Handle file = hdf5::create_file(temporary_name(path));
    for (const auto& [name, array] : arrays) {
      const Handle dataset = hdf5::create_dataset(file, name, array.sizes);
      check(H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values.data()),
            "write " + name);
    }
    check(H5Fclose(file.release()), "close it");
    commit_file(path);
  };
  await(start([&] {
    agree([&] {
      try {
        write();
      } catch (const std::exception& error) {
        throw Error("writing {} failed: {}", path.string(), error.what());
      }
    });
  }));
}

void Store::expect_whole(const std::filesystem::path& path,
                         const std::function<std::string()>& find, int64_t alike) {
  std::string own;
  agree([&] { own = find(); });
  const std::vector<std::string> all = comm::all_gather(communicator_, own);
  const auto found = std::ranges::max_element(all, {}, &std::string::size);
  if (found->empty()) return;
  if (std::ssize(all) - std::ranges::count(all, "") < alike) {
    throw comm::SharedError(
        fmt::format("cannot use {}: rank {} sees other bytes in it than others do ({})",
                    path.string(), found - all.begin(), *found),
        2);
  }
  throw Damaged(fmt::format("{}: {}", path.string(), *found));
}

// Hosts cache a network's files separately, and a stale view must not condemn a good checkpoint. So
// one rank reads for each host, and for each file that the path leads to there.
std::string Store::read_metadata(const std::filesystem::path& path,
                                 const std::function<std::string(hid_t)>& work) {
  struct stat status {};
  ::stat(path.c_str(), &status);  // If it fails, the reader will say why.
  const std::vector<std::string> views =
      comm::all_gather(communicator_, fmt::format("{} {}", comm::host_name(), status.st_ino));
  const auto reader = std::ranges::find(views, views[communicator_.rank()]) - views.begin();
  std::string text;
  const auto find = [&] {
    return reader != communicator_.rank()
               ? ""
               : find_damage(path, [&](hid_t file) { text = work(file); });
  };
  expect_whole(path, find, std::ssize(std::set(views.begin(), views.end())));
  return comm::broadcast(communicator_, text);
}

Header Store::read_header(const std::filesystem::path& path) {
  Header header;
  await(start([&] {
    header =
        unpack_header(read_metadata(path, [](hid_t file) { return pack_header(header_of(file)); }));
  }));
  return header;
}

void Store::load(const std::filesystem::path& path, std::span<const Shard> shards) {
  await(start([&] {
    std::vector<StoredTensor> stored(shards.size());
    const std::string bytes = read_metadata(path, [&](hid_t file) {
      stored = locate_tensors(file, shards);
      return std::string(reinterpret_cast<const char*>(stored.data()),
                         std::span(stored).size_bytes());
    });
    std::ranges::copy(bytes, reinterpret_cast<char*>(stored.data()));
    std::vector<uint64_t> found(shards.size());
    expect_whole(path, [&] {
      return read_shards(
          path, shards, stored,
          [&](size_t i, const Box& box, Address address, const std::vector<float>& values) {
            found[i] += checksum(box, columns_of(shards[i].shape), values);
            device_.upload(values, address);
            note_progress();
          });
    });
    found = comm::all_reduce(communicator_, found);
    for (size_t i = 0; i < shards.size(); ++i) {
      if (stored[i].checksum.value_or(found[i]) == found[i]) continue;
      read_metadata(path, [&](hid_t) -> std::string {
        throw hdf5::Corrupt("its {} does not match its checksum", shards[i].path);
      });
    }
  }));
}

}  // namespace braid::checkpoint
