#include "braid/data/headers.h"

#include <algorithm>
#include <array>
#include <bit>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/data/megatron_index.h"

namespace braid::data {
namespace {

using namespace std::string_view_literals;

static_assert(std::endian::native == std::endian::little, "headers are little-endian");

constexpr int64_t kSniffedBytes = 4096;
constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// llm.c's shards for GPT-2 and for Llama 3.
struct LlmcKind {
  int32_t magic, version;
  int64_t width;
};
constexpr std::array<LlmcKind, 2> kLlmcKinds{{{20240520, 1, 2}, {20240801, 7, 4}}};

void refuse_containers(const FileBytes& file, std::string_view start) {
  constexpr std::string_view kUnpack = "; unpack it first";
  constexpr std::string_view kConvert = "; write its text or tokens to a file of their own";
  constexpr std::array<std::array<std::string_view, 3>, 11> kKnown{
      {{"\x1F\x8B\x08", "compressed with gzip", kUnpack},
       {"\x28\xB5\x2F\xFD", "compressed with zstd", kUnpack},
       {"\xFD\x37zXZ\0"sv, "compressed with xz", kUnpack},
       {"\x04\x22\x4D\x18", "compressed with lz4", kUnpack},
       {"7z\xBC\xAF\x27\x1C", "compressed with 7-Zip", kUnpack},
       {"PK\x03\x04", "compressed as a zip archive, such as .npz or .pt", kUnpack},
       {"PAR1\x15", "a Parquet file", kConvert},
       {"ARROW1\0"sv, "an Arrow file", kConvert},
       {"\x89HDF\r\n", "an HDF5 file", kConvert},
       {"%PDF-", "a PDF file", kConvert},
       {"version https://git-lfs", "only a pointer of Git LFS", "; run git lfs pull"}}};
  for (const auto& [magic, what, advice] : kKnown) {
    if (start.starts_with(magic)) throw InputError("{} is {}{}", file.name, what, advice);
  }
  if (start.starts_with("BZh") && start.size() > 4 && start.substr(4).starts_with("1AY&SY"))
    throw InputError("{} is compressed with bzip2{}", file.name, kUnpack);
}

const LlmcKind* llmc_kind(const FileBytes& file) {
  if (file.size < 4) return nullptr;
  for (const LlmcKind& kind : kLlmcKinds) {
    if (file.number_at<int32_t>(0) == kind.magic) return &kind;
  }
  return nullptr;
}

/// Guesses the format of a file without a header. Only its name can tell the width of raw tokens.
Format guess(const FileBytes& file, bool has_index, std::string_view start) {
  const std::string extension = lowercase(std::filesystem::path(file.name).extension().string());
  if (has_index) return Format::Megatron;
  if (extension == ".u16") return Format::U16;
  if (extension == ".u32") return Format::U32;
  if (extension == ".npy") return Format::Npy;
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF"))
    throw InputError("{} looks like UTF-16; save it as UTF-8, or set data.format", file.name);
  if (extension == ".bin" || looks_binary(start)) {
    if (const std::string_view container = likely_container(start); !container.empty()) {
      throw InputError("{} looks like {}; write its text or tokens to a file of their own",
                       file.name, container);
    }
    throw InputError(
        "{} looks like binary data, but has no known header and no .idx beside it; set data.format "
        "to u16 or u32 if it holds raw tokens, or to text to train on its bytes",
        file.name);
  }
  return Format::Text;
}

TokenLayout raw_layout(const FileBytes& file, int64_t width) {
  if (file.size % width != 0) {
    throw InputError(
        "{} has {} bytes, which is no whole number of {}-byte tokens; it is truncated, or "
        "data.format is wrong",
        file.name, file.size, width);
  }
  return {.count = file.size / width, .width = width, .is_text = width == 1};
}

// llm.c's header is 256 i32: the magic number, the version, the count, and zeros.
TokenLayout llmc_layout(const FileBytes& file) {
  const LlmcKind* kind = llmc_kind(file);
  if (kind == nullptr) throw InputError("{} does not begin as a shard of llm.c does", file.name);
  if (const auto version = file.number_at<int32_t>(4); version != kind->version) {
    throw InputError("{} is a shard of llm.c with version {}, where {} is known", file.name,
                     version, kind->version);
  }
  return {1024, file.number_at<uint32_t>(8), kind->width};
}

/// The text of `key`'s value in a Python dictionary: a word, or what quotes or brackets enclose.
std::string_view value_in(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == std::string_view::npos) return "";
  const std::string_view rest = trim(dictionary.substr(colon + 1));
  if (rest.find_first_of("'\"(") != 0) return trim(rest.substr(0, rest.find_first_of(",}")));
  return rest.substr(1, rest.find(rest[0] == '(' ? ')' : rest[0], 1) - 1);
}

// A .npy header is the magic string, a version, the length of a dictionary, and the dictionary.
TokenLayout npy_layout(const FileBytes& file) {
  const std::string& name = file.name;
  if (file.header_at(0, std::ssize(kNpyMagic)) != kNpyMagic)
    throw InputError(
        "{} does not begin as a .npy file does; if it holds raw tokens, set data.format to u16 or "
        "u32",
        name);
  const int version = file.number_at<uint8_t>(6);
  if (version < 1 || version > 3)
    throw InputError("{} has .npy version {}, where 1 to 3 are known", name, version);
  const int64_t begin = version == 1 ? 10 : 12;
  const int64_t length = version == 1 ? file.number_at<uint16_t>(8) : file.number_at<uint32_t>(8);
  const std::string header = file.header_at(begin, std::min(length, kSniffedBytes));

  const std::string_view type = value_in(header, "descr");
  if (type.size() != 3 || type.find_first_of("<>|=") != 0 || type.find_first_of("iu") != 1 ||
      type.find_first_of("1248") != 2) {
    throw InputError("{} does not hold integers; save its tokens with an integer dtype", name);
  }
  TokenLayout layout{begin + length, 1, type[2] - '0', type[1] == 'i', type[0] == '>'};
  int long_dimensions = 0;
  for (const std::string& text : split_text(value_in(header, "shape"), ',')) {
    const int64_t size = parse_integer(text).value_or(-1);
    if (size < 0 || __builtin_mul_overflow(layout.count, size, &layout.count))
      throw InputError("{} has a damaged shape in its header", name);
    long_dimensions += size > 1 ? 1 : 0;
  }
  if (long_dimensions > 1 && value_in(header, "fortran_order") != "False")
    throw InputError("{} is in Fortran order; save numpy.ascontiguousarray of it", name);
  return layout;
}

TokenLayout layout_as(Format format, const FileBytes& file, const std::optional<FileBytes>& index) {
  switch (format) {
    case Format::U16: return raw_layout(file, 2);
    case Format::U32: return raw_layout(file, 4);
    case Format::Llmc: return llmc_layout(file);
    case Format::Megatron:
      if (!index) throw InputError("{} is no .bin with Megatron's .idx beside it", file.name);
      return MegatronIndex(*index).layout();
    case Format::Npy: return npy_layout(file);
    default: return raw_layout(file, 1);
  }
}

}  // namespace

std::string FileBytes::header_at(int64_t offset, int64_t count) const {
  if (offset + count > size) throw InputError("{} is truncated: it ends within its header", name);
  return read(offset, count);
}

bool looks_binary(std::string_view start) {
  const int64_t controls = std::count_if(start.begin(), start.end(), [](unsigned char c) {
    return c < ' ' && "\b\t\n\v\f\r\x1B"sv.find(static_cast<char>(c)) == std::string_view::npos;
  });
  return start.find('\0') != std::string_view::npos || 50 * controls > std::ssize(start);
}

std::string_view likely_container(std::string_view start) {
  struct Signature {
    size_t offset;
    std::string_view magic, name;
  };
  constexpr std::array<Signature, 10> kSignatures{
      {{257, "ustar\0"sv, "a tar archive"},
       {257, "ustar  \0"sv, "a tar archive"},
       {0, "\x50\x2A\x4D\x18", "a file compressed with zstd"},
       {0, "\x5D\0\0\x80\0\xFF"sv, "a file compressed with lzma"},
       {0, "\xFF\x06\0\0sNaPpY"sv, "a file compressed with Snappy"},
       {0, "Rar!\x1A\x07", "a RAR archive"},
       {0, "\xFF\xFF\xFF\xFF", "an Arrow stream"},
       {0, "SQLite format 3\0"sv, "an SQLite database"},
       {0, "\x80\x04\x95", "a pickle"},
       {4, "\0\0\0\0{\""sv, "a safetensors file"}}};
  for (const auto& [offset, magic, name] : kSignatures) {
    if (start.size() > offset && start.substr(offset).starts_with(magic)) return name;
  }
  return {};
}

TokenLayout read_layout(const FileBytes& file, const std::optional<FileBytes>& index,
                        Format format) {
  const std::string& name = file.name;
  if (file.size == 0) throw InputError("{} is empty; remove it, or leave it out with a glob", name);
  const std::string start = file.read(0, std::min(file.size, kSniffedBytes));
  refuse_containers(file, start);
  if (const bool is_npy = start.starts_with(kNpyMagic); is_npy || llmc_kind(file) != nullptr) {
    const Format declared = is_npy ? Format::Npy : Format::Llmc;
    if (format != Format::Auto && format != declared)
      throw InputError("{} has a header; set data.format to {} or auto", name,
                       is_npy ? "npy" : "llmc");
    format = declared;
  }
  if (index && format != Format::Auto && format != Format::Megatron)
    throw InputError("{} has an .idx beside it; set data.format to megatron or auto", name);
  if (format == Format::Auto) format = guess(file, index.has_value(), start);

  const TokenLayout layout = layout_as(format, file, index);
  const int64_t bytes = file.size - layout.offset;
  if (bytes < 0 || bytes / layout.width < layout.count) {
    throw InputError("{} is truncated: it should hold {} tokens, and has room for {}", name,
                     layout.count, std::max<int64_t>(bytes, 0) / layout.width);
  }
  if (bytes != layout.count * layout.width) {
    throw InputError("{} goes on for {} after the {} tokens that it should hold", name,
                     counted(bytes - layout.count * layout.width, "byte"), layout.count);
  }
  if (layout.count == 0) throw InputError("{} is empty but for its header; remove it", name);
  return layout;
}

}  // namespace braid::data
