#include "braid/run/inputs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <cstring>
#include <ctime>
#include <fstream>
#include <future>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/base/log.h"
#include "braid/base/random.h"
#include "braid/base/range.h"
#include "braid/base/units.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/config.h"
#include "braid/config/values.h"
#include "braid/data/find_files.h"
#include "braid/hf/config_json.h"
#include "braid/hf/weights.h"

namespace braid::run {
namespace {

namespace fs = std::filesystem;

struct InputFile {
  explicit InputFile(fs::path file) : path(std::move(file)) {
    const File opened(path, O_RDONLY);
    struct stat status {};
    if (::fstat(opened.descriptor(), &status) != 0) opened.fail("read");
    size = status.st_size;
    stamp = hash(status.st_ino, fs::canonical(path).string());
    for (const int64_t number : {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                                 status.st_ctim.tv_sec, status.st_ctim.tv_nsec})
      stamp = hash(stamp, number);
    is_fresh = std::time(nullptr) - status.st_ctim.tv_sec < 3;
  }

  fs::path path;
  int64_t size = 0;
  uint64_t stamp = 0;
  bool is_fresh = false;  ///< It could change again within one tick of the file system's clock.
  uint64_t sum = 0;       ///< The wrapping sum of hash(offset, word) over its words of 8 bytes.
};

/// Adds up the sums of the files, in pieces that several threads read.
void read_sums(const std::vector<InputFile*>& files) {
  constexpr int64_t kPiece = int64_t{64} << 20, kBlock = int64_t{1} << 20;
  constexpr size_t kMostThreads = 8;
  std::vector<std::pair<InputFile*, Range>> pieces;
  for (InputFile* file : files)
    for_blocks({0, file->size}, kPiece, [&](Range piece) { pieces.emplace_back(file, piece); });
  std::atomic<size_t> next = 0;
  const auto read_pieces = [&] {
    for (size_t i = next++; i < pieces.size(); i = next++) {
      const File opened(pieces[i].first->path, O_RDONLY);
      uint64_t sum = 0;
      for_blocks(pieces[i].second, kBlock, [&](Range block) {
        std::string bytes = opened.read_at(block.begin, block.size());
        bytes.resize(round_up(std::ssize(bytes), sizeof(uint64_t)));
        for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
          uint64_t word = 0;
          std::memcpy(&word, bytes.data() + at, sizeof word);
          sum += hash(block.begin + at, word);
        }
      });
      std::atomic_ref(pieces[i].first->sum) += sum;
    }
  };
  std::vector<std::future<void>> readers(std::min(pieces.size(), kMostThreads));
  for (std::future<void>& reader : readers) reader = std::async(std::launch::async, read_pieces);
  for (std::future<void>& reader : readers) reader.get();
}

}  // namespace

bool is_input(std::string_view key) {
  return config::names_data(key) || key == "train.init" || key == "train.branch";
}

std::vector<fs::path> input_files(const std::string& key, const std::string& value) {
  if (value.empty() || value == config::kSynthetic) return {};
  if (!config::names_data(key)) {
    const fs::path start = config::unquote(value);
    // What config.json says is in the run's config.
    if (hf::is_pretrained(start)) return hf::weight_files(start);
    return {checkpoint::find_checkpoint(start)};
  }
  std::vector<fs::path> files;
  for (const data::FoundFile& found : data::find_files(config::split_list(value))) {
    const fs::path file = found.path;
    files.push_back(file);
    for (const char* extension : {".idx", ".mask"}) {
      const fs::path beside = fs::path(file).replace_extension(extension);
      if (file.extension() != ".bin" || !fs::exists(beside)) break;
      files.push_back(beside);
    }
  }
  return files;
}

InputDigests::InputDigests(fs::path cache) : cache_(std::move(cache)) {
  std::ifstream lines(cache_);
  for (uint64_t stamp = 0, sum = 0; lines >> std::hex >> stamp >> sum;) by_stamp_[stamp] = sum;
}

void InputDigests::save_cache() const {
  std::string text;
  for (const auto& [stamp, sum] : by_stamp_) text += fmt::format("{:016x} {:016x}\n", stamp, sum);
  if (!text.empty()) replace_file(cache_, text);
}

const std::string& InputDigests::of(const std::string& key, const std::string& value) {
  const std::pair setting(key, value);
  if (!by_setting_.contains(setting))
    by_setting_.emplace(setting, blaming(key, [&] { return digest(key, value); }));
  return by_setting_.at(setting);
}

std::vector<std::string> InputDigests::changed() {
  std::vector<std::string> values;
  for (const auto& [setting, before] : by_setting_) {
    try {
      if (digest(setting.first, setting.second) == before) continue;
    } catch (const std::runtime_error&) {
      continue;  // A run that needed the files has said so.
    }
    values.push_back(setting.second);
  }
  return values;
}

std::string InputDigests::digest(const std::string& key, const std::string& value) {
  constexpr int64_t kLarge = int64_t{1} << 30;
  std::vector<InputFile> files;
  for (const fs::path& path : input_files(key, value)) files.emplace_back(path);
  std::vector<InputFile*> unread;
  int64_t bytes = 0;
  for (InputFile& file : files) {
    if (const auto cached = by_stamp_.find(file.stamp); cached != by_stamp_.end()) {
      file.sum = cached->second;
    } else {
      unread.push_back(&file);
      bytes += file.size;
    }
  }
  if (bytes >= kLarge && skips_large_) {
    for (InputFile* file : unread) file->sum = file->stamp;
  } else {
    if (bytes >= kLarge)
      log_info(fmt::format("reading {} of {}, to tell runs apart", format_bytes(bytes), key));
    read_sums(unread);
    for (const InputFile* file : unread) {
      if (!file->is_fresh) by_stamp_[file->stamp] = file->sum;
    }
  }
  uint64_t sum = 0;
  for (const InputFile& file : files) sum = hash(hash(sum, file.size), file.sum);
  return fmt::format("{:016x}", sum);
}

}  // namespace braid::run
