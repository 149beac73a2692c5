#include <array>
#include <cstdlib>

#include "braid/base/error.h"
#include "braid/data/megatron_index.h"

// A file is either refused as bad input, or its tokens reach exactly to its end. The input is a
// byte of choices, and then the file, or the index of a file of zeros.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace braid;
  if (size == 0) return 0;
  const auto source = [](const char* name, std::string_view bytes) {
    return data::FileBytes{name, std::ssize(bytes), [bytes](int64_t offset, int64_t count) {
                             if (offset < 0 || count < 0 || offset + count > std::ssize(bytes))
                               std::abort();
                             return std::string(bytes.substr(offset, count));
                           }};
  };
  const auto choices = static_cast<uint8_t>(data[0]);
  const std::string_view rest(data + 1, size - 1);
  const std::string zeros(8, '\0');
  const bool is_index = choices % 2 == 1;
  const data::FileBytes file =
      source(std::array{"a", "a.bin", "a.npy"}.at(choices / 2 % 3), is_index ? zeros : rest);
  try {
    const data::TokenLayout layout =
        read_layout(file, is_index ? std::optional(source("a.idx", rest)) : std::nullopt,
                    static_cast<data::Format>(choices / 6 % 7));
    if (layout.count < 1 || layout.offset < 0 ||
        layout.offset + layout.count * layout.width != file.size)
      std::abort();
    if (!is_index || choices / 6 % 7 != static_cast<int>(data::Format::Megatron)) return 0;
    const Range part{0, layout.count};
    for (const int64_t end : data::MegatronIndex(source("a.idx", rest)).document_ends(part)) {
      if (!part.contains(end)) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
