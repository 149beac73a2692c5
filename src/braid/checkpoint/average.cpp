#include "braid/checkpoint/average.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "braid/base/dtype.h"
#include "braid/base/file.h"
#include "braid/checkpoint/reading.h"

namespace braid::checkpoint {
namespace {

namespace fs = std::filesystem;

/// It stays open, so that a run which goes on may delete it.
struct Summand {
  std::string path;
  hdf5::Handle file;
};

/// A file under a name of this process's own, which is removed unless it is committed.
class NewFile {
 public:
  explicit NewFile(fs::path target)
      : target_(std::move(target)),
        path_(fmt::format("{}-{}", temporary_name(target_).string(), ::getpid())),
        file_(path_, O_WRONLY | O_CREAT | O_EXCL) {}
  ~NewFile() { ::unlink(path_.c_str()); }
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  const fs::path& path() const { return path_; }

  /// Finds a full disk before the work is done, where the file system can.
  void reserve(int64_t bytes) const {
    if (::fallocate(file_.descriptor(), 0, 0, bytes) != 0 && errno != EOPNOTSUPP && errno != EINVAL)
      file_.fail("find room for");
  }

  /// Fails if the target exists. NFS cannot rename so, and some other file systems cannot link.
  void commit() const {
    file_.sync();
    if (::renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, target_.c_str(), RENAME_NOREPLACE) != 0 &&
        ::link(path_.c_str(), target_.c_str()) != 0)
      file_.fail("rename");
    if (const fs::path dir = fs::absolute(target_).parent_path(); ::access(dir.c_str(), R_OK) == 0)
      File(dir, O_RDONLY).sync();
  }

 private:
  fs::path target_;
  fs::path path_;
  File file_;
};

/// In the format of a checkpoint, which has checksums on its metadata.
hdf5::Handle create_checked_file(const fs::path& path) {
  const hdf5::Handle access(H5Pcreate(H5P_FILE_ACCESS), "set up HDF5");
  hdf5::check(H5Pset_file_locking(access, false, true), "set up HDF5");
  hdf5::check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), "set up HDF5");
  return {H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), "create it"};
}

void write_mean(const std::vector<Summand>& inputs, const Shard& weight, hid_t output,
                const std::function<void()>& check_stop) {
  const std::string& name = weight.path;
  const int64_t width = columns_of(weight.shape);
  const hdf5::Handle mean = hdf5::create_dataset(output, name, sizes_of(weight.shape));
  std::vector<uint64_t> found(inputs.size());
  uint64_t written = 0;
  for_chunks({.boxes = {{{0, rows_of(weight.shape)}, {0, width}}}}, [&](const Box& box, Address) {
    std::vector<double> sums(box.size());
    std::vector<float> values;
    for (size_t i = 0; i < inputs.size(); ++i) {
      check_stop();
      values = blaming(inputs[i].path, [&] {
        return read_finite(hdf5::open_dataset(inputs[i].file, name), name, box);
      });
      found[i] += checksum(box, width, values);
      std::ranges::transform(sums, values, sums.begin(), std::plus());
    }
    std::ranges::transform(sums, values.begin(), [&](double sum) {
      return static_cast<float>(sum / static_cast<double>(inputs.size()));
    });
    written += checksum(box, width, values);
    hdf5::write_box(mean, box, values);
  });
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (stored_checksum(hdf5::open_dataset(inputs[i].file, name)).value_or(found[i]) != found[i])
      throw InputError("{} is damaged: its {} does not match its checksum", inputs[i].path, name);
  }
  hdf5::write_attribute(mean, "checksum", written);
}

}  // namespace

void skip_cleanup_at_exit() { H5dont_atexit(); }

void write_average(const std::vector<fs::path>& inputs, std::span<const Shard> weights,
                   const Header& header, const fs::path& output,
                   const std::function<void()>& check_stop) {
  hdf5::silence();
  std::vector<Summand> summands;
  std::vector<int64_t> steps;
  for (const fs::path& input : inputs) {
    blaming(input.string(), [&] {
      summands.push_back({input, open_checkpoint(input)});
      check_tensors(summands.back().file, weights);
      steps.push_back(header_of(summands.back().file).step);
    });
  }

  const NewFile partial(output);
  hdf5::Handle file = create_checked_file(partial.path());
  int64_t elements = 0;
  for (const Shard& weight : weights) elements += size_of(weight.shape);
  partial.reserve(elements * size_of(DType::F32));
  hdf5::write_attribute(file, "format_version", kFormatVersion);
  hdf5::write_attribute(file, "step", header.step);
  hdf5::write_attribute(file, "config", header.config);
  hdf5::write_attribute(file, "data_fingerprint", header.data_fingerprint);
  hdf5::write_attribute(file, kAveragedSteps, fmt::format("{}", fmt::join(steps, ", ")));
  for (const Shard& weight : weights) write_mean(summands, weight, file, check_stop);
  hdf5::check(H5Fclose(file.release()), "close it");
  partial.commit();
}

bool is_average(const fs::path& path) try {
  hdf5::silence();
  return hdf5::has_attribute(open_checkpoint(path), kAveragedSteps);
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace braid::checkpoint
