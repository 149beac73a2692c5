#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// Tokenizers run in the Python package braid_tokenize, under the Python that BRAID_PYTHON names.
// Whatever that reports, such as a missing package or a bad row, is thrown as an InputError.

namespace braid::hf {

class PythonHelper;

/// Turns a prompt into tokens, and the tokens that follow it into text.
class TextCodec {
 public:
  /// Returns while Python is still starting, so a bad tokenizer fails the first call.
  explicit TextCodec(const std::filesystem::path& tokenizer_folder);
  TextCodec(TextCodec&&) noexcept;
  TextCodec& operator=(TextCodec&&) noexcept;
  ~TextCodec();

  /// With the tokenizer's special tokens, such as BOS, but with no EOS added.
  std::vector<int32_t> encode(std::string_view text);
  /// Through the chat template, with the generation prompt. `system_text` may be empty.
  std::vector<int32_t> encode_chat(std::string_view user_text, std::string_view system_text);
  /// The text that `id` adds after the last prompt encoded, special tokens included. A character
  /// is held back until it is whole.
  std::string decode_next(int32_t id);
  /// What `decode_next` has held back.
  std::string finish();
  /// The tokenizer's EOS, and those of the folder's generation_config.json, or else config.json.
  std::vector<int32_t> stop_tokens();

 private:
  std::unique_ptr<PythonHelper> helper_;
};

/// A file, and the folder of its shards.
using TokenizedFile = std::pair<std::string, std::string>;

/// Tokenizes each file of each input by itself, into a folder within `output`.
std::vector<std::vector<TokenizedFile>> tokenize_files(const std::vector<std::string>& inputs,
                                                       const std::filesystem::path& tokenizer,
                                                       const std::filesystem::path& output);

struct TokenizeJob {
  std::vector<std::string> inputs;
  std::string tokenizer;
  std::string output;
  std::string field = "text";
  std::string format = "auto";
  int64_t workers = 0;  ///< 0 is one for each core.
};

/// Replaces this process with the job, whose signals and exit status are then the command's own.
[[noreturn]] void exec_tokenize(const TokenizeJob& job);

}  // namespace braid::hf
