#include "braid/data/token_files.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/base/random.h"
#include "braid/data/megatron_index.h"

namespace braid::data {
namespace {

namespace fs = std::filesystem;

FileBytes open_bytes(const fs::path& path) {
  // Opening a FIFO would wait for ever.
  if (!fs::is_regular_file(path)) throw InputError("{} is not a regular file", path.string());
  const auto file = std::make_shared<File>(path, O_RDONLY);
  return {path.string(), static_cast<int64_t>(fs::file_size(path)),
          [file](int64_t offset, int64_t count) { return file->read_at(offset, count); }};
}

/// The bytes of `part`, of a file whose size was checked when it was first opened.
std::string read_whole(const FileBytes& file, Range part) {
  std::string bytes = file.read(part.begin, part.size());
  if (std::ssize(bytes) < part.size())
    throw InputError("{} has shrunk since the run began", file.name);
  return bytes;
}

std::vector<int64_t> decode(const FileBytes& file, const TokenLayout& layout, Range part) {
  std::string bytes = read_whole(
      file, Range{part.begin * layout.width, part.end * layout.width}.shifted(layout.offset));
  const int64_t spare_bits = layout.is_signed ? 64 - 8 * layout.width : 0;
  std::vector<int64_t> tokens(part.size());
  for (int64_t i = 0; i < part.size(); ++i) {
    char* first = bytes.data() + i * layout.width;
    if (layout.is_big_endian) std::reverse(first, first + layout.width);
    uint64_t value = 0;
    std::memcpy(&value, first, layout.width);
    tokens[i] = static_cast<int64_t>(value << spare_bits) >> spare_bits;
  }
  return tokens;
}

/// A shard's mask and index are part of it, so it must not go on without them.
void check_shard(const TokenFile& file) {
  const TokenizedFolder::Shard& listed = file.shard();
  const auto refuse = [&](const std::string& fault) {
    throw InputError("{}, so {} is damaged; copy or tokenize it again", fault,
                     file.tokenized->path.string());
  };
  if (listed.tokens != file.layout.count)
    refuse(fmt::format("{} has {} tokens, not {}", file.path, file.layout.count, listed.tokens));
  if (listed.has_loss_mask && !file.has_loss_mask)
    refuse(file.beside(".mask").string() + " is missing");
}

class TokenFiles final : public Corpus {
 public:
  TokenFiles(std::vector<TokenFile> files, TokenIds ids, size_t most_open)
      : files_(std::move(files)), ids_(ids), most_open_(most_open) {
    for (const TokenFile& file : files_) {
      starts_.push_back(starts_.back() + file.layout.count);
      has_loss_mask_ = has_loss_mask_ || file.has_loss_mask;
    }
  }

  int64_t size() const override { return starts_.back(); }
  bool has_loss_mask() const override { return has_loss_mask_; }

  void read(int64_t first, std::span<int32_t> tokens) override {
    auto next = tokens.begin();
    for_files({first, first + std::ssize(tokens)}, [&](size_t index, Range part) {
      const TokenFile& file = files_[index];
      for (const int64_t token : decode(opened(file.path), file.layout, part)) {
        if (token < 0 || token >= ids_.vocab) refuse(file, part.begin, token);
        *next++ = static_cast<int32_t>(token);
        ++part.begin;
      }
    });
  }

  std::vector<int64_t> document_ends(Range whole) override {
    std::vector<int64_t> ends;
    for_files(whole, [&](size_t index, Range part) {
      const TokenFile& file = files_[index];
      if (file.has_index) {
        for (const int64_t end : MegatronIndex(opened(file.beside(".idx"))).document_ends(part))
          ends.push_back(starts_[index] + end);
        return;
      }
      if (ids_.eos) find_token(*ids_.eos, part.shifted(starts_[index]), ends);
      // Shards without an index may cut a document in two.
      const bool stands_alone =
          file.layout.is_text || (index + 1 < files_.size() && files_[index + 1].has_index);
      const int64_t last = starts_[index + 1] - 1;
      if (stands_alone && part.end == file.layout.count && (ends.empty() || ends.back() != last))
        ends.push_back(last);
    });
    return ends;
  }

  std::vector<FilePart> locate(Range whole) override {
    std::vector<FilePart> parts;
    for_files(whole, [&](size_t index, Range part) {
      if (!part.empty()) parts.push_back({files_[index].path, part});
    });
    return parts;
  }

  std::vector<uint8_t> loss_mask(Range whole) override {
    std::vector<uint8_t> mask;
    for_files(whole, [&](size_t index, Range part) {
      const TokenFile& file = files_[index];
      if (!file.has_loss_mask) return mask.resize(mask.size() + part.size(), 1);
      const FileBytes bytes = opened(file.beside(".mask"));
      for (const char counts : read_whole(bytes, part)) {
        if (counts != 0 && counts != 1)
          throw InputError("{} is damaged: it holds other bytes than 0 and 1", bytes.name);
        mask.push_back(counts);
      }
    });
    return mask;
  }

 private:
  /// Calls `visit(index, part)` for each file that has a part of `whole`.
  void for_files(Range whole, const std::function<void(size_t, Range)>& visit) try {
    size_t index = std::ranges::upper_bound(starts_, whole.begin) - starts_.begin() - 1;
    for (; index < files_.size() && starts_[index] < whole.end; ++index)
      visit(index, intersect(whole.shifted(-starts_[index]), {0, files_[index].layout.count}));
  } catch (const std::runtime_error& error) {
    // Whatever the cause, the fault is the data's, and the run is sound.
    throw InputError(error.what());
  }

  FileBytes opened(const std::string& path) {
    const std::lock_guard lock(mutex_);
    if (open_.contains(path)) return open_.at(path);
    if (open_.size() >= most_open_) open_.erase(open_.begin());
    return open_.emplace(path, open_bytes(path)).first->second;
  }

  [[noreturn]] void refuse(const TokenFile& file, int64_t index, int64_t token) const {
    const TokenLayout& layout = file.layout;
    const bool is_a_pair = layout.offset == 0 && layout.width == 4 && !layout.is_signed &&
                           token >> 16 > 0 && token >> 16 < ids_.vocab &&
                           token % 65536 < ids_.vocab;
    throw InputError(
        "{}: token {} at offset {} (byte {}) is outside the vocabulary of {}; check model.vocab "
        "and data.format{}",
        file.path,
        layout.is_signed ? std::to_string(token) : std::to_string(static_cast<uint64_t>(token)),
        index, layout.offset + index * layout.width, ids_.vocab,
        is_a_pair ? ", which may have to be u16" : "");
  }

  std::vector<TokenFile> files_;
  std::vector<int64_t> starts_{0};  // Each file's place in the corpus, and then its size.
  TokenIds ids_;
  size_t most_open_;
  bool has_loss_mask_ = false;
  std::mutex mutex_;
  std::map<std::string, FileBytes> open_;  // By path.
};

}  // namespace

TokenFile open_token_file(const FoundFile& found, Format format) {
  const fs::path path = found.path;
  const fs::path index = fs::path(path).replace_extension(".idx");
  const bool has_index = path.extension() == ".bin" && fs::exists(index);
  const FileBytes bytes = open_bytes(path);
  TokenFile file{
      found,
      read_layout(bytes, has_index ? std::optional(open_bytes(index)) : std::nullopt, format)};
  file.has_index = has_index;
  file.has_loss_mask = has_index && fs::exists(file.beside(".mask"));
  if (const fs::path mask = file.beside(".mask");
      file.has_loss_mask && open_bytes(mask).size != file.layout.count) {
    throw InputError("{} should have a byte for each of the {} tokens beside it", mask.string(),
                     file.layout.count);
  }
  if (file.tokenized) check_shard(file);
  if (!has_index && file.layout.offset == 0) file.doubt = doubt_about(bytes, file.layout, format);
  const int64_t size = file.layout.count;
  const int64_t count = std::min(size, TokenFile::kEndTokens);
  for (const int64_t token : decode(bytes, file.layout, {0, count}))
    file.head = hash(file.head, token);
  for (const int64_t token : decode(bytes, file.layout, {size - count, size}))
    file.tail = hash(file.tail, token);
  return file;
}

std::vector<int64_t> sample_tokens(const TokenFile& file, Range part) {
  constexpr int64_t kPieceTokens = 256;
  const int64_t pieces = std::min<int64_t>(16, ceil_div(part.size(), kPieceTokens));
  const FileBytes bytes = open_bytes(file.path);
  std::vector<int64_t> sample;
  for (int64_t i = 0; i < pieces; ++i) {
    Range piece = split(part.size(), pieces, i).shifted(part.begin);
    piece.end = std::min(piece.end, piece.begin + kPieceTokens);
    const std::vector<int64_t> tokens = decode(bytes, file.layout, piece);
    sample.insert(sample.end(), tokens.begin(), tokens.end());
  }
  return sample;
}

std::shared_ptr<Corpus> join_files(std::vector<TokenFile> files, TokenIds ids, int64_t least_tokens,
                                   size_t most_open) {
  for (const TokenFile& file : files) {
    if (file.layout.is_text != files.front().layout.is_text) {
      throw InputError(
          "of {} and {}, one is text and one holds tokens; choose one kind, with a glob",
          files.front().path, file.path);
    }
    if (file.layout.is_text || file.tokenized || file.layout.count >= least_tokens) continue;
    throw InputError(
        "{} has {} tokens, which are too few for one sequence; leave it out, or shorten "
        "data.seq_len",
        file.path, file.layout.count);
  }
  return std::make_shared<TokenFiles>(std::move(files), ids, most_open);
}

}  // namespace braid::data
