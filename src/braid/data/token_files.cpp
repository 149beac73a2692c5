#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/base/range.h"
#include "braid/data/corpus.h"

namespace braid::data {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

class Mapping {
 public:
  Mapping(const fs::path& path, int64_t bytes) : bytes_(bytes) {
    const File file(path, O_RDONLY);
    if (static_cast<int64_t>(fs::file_size(path)) < bytes) {
      throw InputError("{} has shrunk since the run began", path.string());
    }
    memory_ = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
    if (memory_ == MAP_FAILED) file.fail("map");
  }
  ~Mapping() { ::munmap(memory_, bytes_); }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  const char* data() const { return static_cast<const char*>(memory_); }

 private:
  int64_t bytes_;
  void* memory_ = nullptr;
};

/// Raw tokens have no header, so a file's name is all that can tell their width.
Format detect(const fs::path& path, std::string_view start) {
  if (path.extension() == ".u16") return Format::U16;
  if (path.extension() == ".u32") return Format::U32;
  if (path.extension() == ".bin" || start.find('\0') != std::string_view::npos) {
    throw InputError(
        "{} looks like binary data; set data.format to u16 or u32 if it holds tokens, or to text "
        "to train on its bytes",
        path.string());
  }
  return Format::Text;
}

int64_t token_bytes(Format format) {
  if (format == Format::Text) return 1;
  return format == Format::U16 ? 2 : 4;
}

class TokenFiles final : public Corpus {
 public:
  TokenFiles(const std::vector<fs::path>& paths, Format format, int64_t vocab) : vocab_(vocab) {
    for (const fs::path& path : paths) add(path, format);
  }

  int64_t size() const override { return files_.empty() ? 0 : files_.back().tokens.end; }

  void read(int64_t first, std::span<int32_t> tokens) override {
    auto file = std::partition_point(files_.begin(), files_.end(),
                                     [&](const Entry& entry) { return entry.tokens.end <= first; });
    for (; !tokens.empty(); ++file) {
      const auto count = std::min<size_t>(tokens.size(), file->tokens.end - first);
      decode(*file, first - file->tokens.begin, tokens.first(count));
      tokens = tokens.subspan(count);
      first = file->tokens.end;
    }
  }

 private:
  struct Entry {
    fs::path path;
    int64_t token_bytes;
    Range tokens;  ///< Its place in the corpus.
  };

  void add(const fs::path& path, Format format) {
    constexpr int64_t kSniffedBytes = 4096;
    const auto bytes = static_cast<int64_t>(fs::file_size(path));
    if (bytes == 0) return;
    const Mapping mapping(path, bytes);
    if (format == Format::Auto) {
      format = detect(path, std::string_view(mapping.data(), std::min(bytes, kSniffedBytes)));
    }
    const int64_t width = token_bytes(format);
    if (!files_.empty() && (width == 1) != (files_.front().token_bytes == 1)) {
      throw InputError(
          "of {} and {}, one is text and one holds tokens; choose one kind, with a glob",
          files_.front().path.string(), path.string());
    }
    if (bytes % width != 0) {
      throw InputError(
          "{} has {} bytes, which is no whole number of {}-byte tokens; check "
          "data.format",
          path.string(), bytes, width);
    }
    files_.push_back({path, width, {size(), size() + bytes / width}});
  }

  void decode(const Entry& file, int64_t index, std::span<int32_t> tokens) {
    // Linux allows a process about 65,000 mappings, and a corpus may have more files.
    constexpr size_t kMostMappings = 8192;
    if (mappings_.size() >= kMostMappings) mappings_.clear();
    const int64_t width = file.token_bytes;
    const Mapping& mapping =
        mappings_.try_emplace(&file, file.path, file.tokens.size() * width).first->second;
    for (int32_t& token : tokens) {
      uint32_t value = 0;
      std::memcpy(&value, mapping.data() + index * width, width);
      if (value >= vocab_) {
        throw InputError(
            "{}: token {} at offset {} (byte {}) is outside the vocabulary of {}; check "
            "model.vocab and data.format",
            file.path.string(), value, index, index * width, vocab_);
      }
      token = static_cast<int32_t>(value);
      ++index;
    }
  }

  int64_t vocab_;
  std::vector<Entry> files_;
  std::map<const Entry*, Mapping> mappings_;
};

}  // namespace

std::shared_ptr<Corpus> open_files(const std::vector<fs::path>& files, Format format,
                                   int64_t vocab) {
  return std::make_shared<TokenFiles>(files, format, vocab);
}

}  // namespace braid::data
