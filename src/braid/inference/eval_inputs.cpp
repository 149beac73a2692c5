#include "braid/inference/eval_inputs.h"

#include <cstdlib>

#include "braid/base/error.h"
#include "braid/config/values.h"
#include "braid/hf/python_helper.h"
#include "braid/train/data_input.h"

namespace braid::inference {
namespace {

bool is_token_file(const data::FoundFile& file, data::Format format) try {
  return !open_token_file(file, format).layout.is_text;
} catch (const InputError&) {
  // It is a damaged token file, or else compressed, Parquet or empty.
  const std::string extension = std::filesystem::path(file.path).extension();
  return format != data::Format::Auto || extension == ".bin" || extension == ".npy" ||
         extension == ".u16" || extension == ".u32";
}

bool holds_tokens(const Config& config, const std::string& entry) {
  return entry == config::kSynthetic ||
         std::ranges::any_of(data::find_files({entry}, config.run.dir), [&](const auto& file) {
           return is_token_file(file, config.data.format);
         });
}

std::vector<data::TokenFile> files_of(const Config& config, const EvalInput& input) {
  const Config own = input.as_valid(config);
  return train::DataInput(own, own.data.sources()[0], "valid", data::Take::Data).files;
}

void describe_files(EvalInput& input, const std::vector<data::TokenFile>& files) {
  for (const data::TokenFile& file : files) input.tokens += file.layout.count;
  input.is_tokenized = std::ranges::all_of(files, [](const auto& f) { return !!f.tokenized; });
  input.has_index = std::ranges::all_of(files, &data::TokenFile::has_index);
  input.has_loss_mask = std::ranges::any_of(files, &data::TokenFile::has_loss_mask);
}

}  // namespace

Config EvalInput::as_valid(Config config) const {
  config.data.valid = entries;
  config.spellings["data.valid"] = name;
  if (is_scratch) config.data.format = data::Format::Auto;
  return config;
}

EvalInputs::Scratch::~Scratch() {
  std::error_code ignored;
  if (!path.empty()) std::filesystem::remove_all(path, ignored);
}

EvalInputs::EvalInputs(const SavedModel& saved) : config_(saved.config) {
  std::vector<std::string> texts;
  if (saved.tokenizes_text()) {
    std::ranges::copy_if(config_.data.valid, std::back_inserter(texts),
                         [&](const std::string& entry) { return !holds_tokens(config_, entry); });
  }
  std::vector<std::vector<hf::TokenizedFile>> made;
  if (!texts.empty()) {
    std::string path = std::filesystem::temp_directory_path() / "braid-eval-XXXXXX";
    if (::mkdtemp(path.data()) == nullptr) throw Error("cannot create {}", path);
    scratch_.path = path;
    made = hf::tokenize_files(texts, saved.tokenizer, path);
  }
  for (const std::string& entry : config_.data.valid) {
    const auto text = std::ranges::find(texts, entry);
    if (text == texts.end()) {
      add(entry);
      continue;
    }
    for (const auto& [file, folder] : made.at(text - texts.begin())) {
      EvalInput& part = parts_.emplace_back(EvalInput{file, {folder}});
      part.is_scratch = true;
      describe_files(part, files_of(config_, part));
    }
  }
}

void EvalInputs::add(const std::string& entry) {
  const std::vector<data::TokenFile> files = files_of(config_, {entry, {entry}});
  if (files.empty()) parts_.push_back({entry, {entry}});
  for (auto first = files.begin(); first != files.end();) {
    const auto last = std::find_if(first + 1, files.end(), [&](const data::TokenFile& file) {
      return !file.tokenized || file.tokenized != first->tokenized;
    });
    const bool is_folder = first->tokenized && !first->is_named;
    EvalInput& part =
        parts_.emplace_back(EvalInput{is_folder ? first->tokenized->path.string() : first->path});
    describe_files(part, {first, last});
    for (; first != last; ++first) part.entries.push_back(first->path);
  }
}

EvalInput EvalInputs::joined() const {
  EvalInput all{config_.spelling("data.valid"), config_.data.valid};
  if (const auto files = files_of(config_, all); !files.empty()) describe_files(all, files);
  return all;
}

}  // namespace braid::inference
