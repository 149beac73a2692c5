#include "braid/data/file_set.h"

#include <algorithm>
#include <map>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/data/copies.h"

namespace braid::data {
namespace {

/// One kind of finding, which gets one line however many files it concerns.
class Finding {
 public:
  void add(std::string message) {
    if (count_++ == 0) first_ = std::move(message);
  }

  void report(std::vector<std::string>& lines) const {
    if (count_ == 1) lines.push_back(first_);
    if (count_ > 1)
      lines.push_back(fmt::format("{} (likewise {})", first_, counted(count_ - 1, "more file")));
  }

 private:
  std::string first_;
  int64_t count_ = 0;
};

}  // namespace

FileSet open_file_set(const std::vector<std::string>& entries, const std::filesystem::path& output,
                      Format format, Take take) {
  FileSet set;
  Finding left_out;
  std::map<std::pair<bool, std::string>, Finding> doubts;
  for (const FoundFile& found : find_files(entries, output, take)) {
    if (found.is_cache && !found.is_named && take == Take::Data) {
      left_out.add(found.path + " is left out, since it is an index cache of Megatron or GPT-NeoX");
      set.is_trimmed = true;
      continue;
    }
    Doubt doubt = set.files.emplace_back(open_token_file(found, format)).doubt;
    if (found.is_cache)
      doubt = {"is read as data, but is named as an index cache of Megatron or GPT-NeoX"};
    if (!doubt.text.empty())
      doubts[{doubt.is_certain, doubt.text}].add(found.path + " " + doubt.text);
  }
  left_out.report(set.warnings);
  if (set.files.empty()) throw InputError("{}, and there is no other file", set.warnings.at(0));
  for (const auto& [doubt, finding] : doubts)
    finding.report(doubt.first ? set.faults : set.warnings);
  return set;
}

void hold_out(FileSet& train, const FileSet& valid, std::string_view valid_key, Take take,
              int64_t least_tokens) {
  std::vector<TokenFile> all = valid.files;
  all.insert(all.end(), train.files.begin(), train.files.end());
  const std::vector<size_t> copies = first_copies(all);
  std::vector<TokenFile> kept;
  int64_t kept_tokens = 0;
  Finding left_out;
  for (size_t i = valid.files.size(); i < all.size(); ++i) {
    if (copies[i] < valid.files.size() && !all[i].is_named) {
      left_out.add(fmt::format("{} is left out, since {} has its tokens", all[i].path, valid_key));
    } else {
      kept_tokens += kept.emplace_back(all[i]).layout.count;
    }
  }
  if (take == Take::Data && kept.size() < train.files.size() && kept_tokens >= least_tokens) {
    train.files = std::move(kept);
    train.is_trimmed = true;
    left_out.report(train.warnings);
  }

  std::vector<const TokenFile*> wholes = find_wholes(valid.files, train.files);
  for (size_t i = valid.files.size(); i < all.size(); ++i) {
    const bool is_read = all[i].is_named || take == Take::All || kept_tokens < least_tokens;
    if (is_read && copies[i] < valid.files.size()) wholes[copies[i]] = &all[i];
  }
  Finding shared;
  for (size_t i = 0; i < wholes.size(); ++i) {
    if (wholes[i] == nullptr) continue;
    const std::string& path = valid.files[i].path;
    shared.add(fmt::format("{} {} in {}, so valid_loss is too low", wholes[i]->path,
                           wholes[i]->path == path ? "is also" : "has the tokens of " + path,
                           valid_key));
  }
  shared.report(train.warnings);
}

void warn_of_repeats(FileSet& set, int64_t validated_from) {
  const std::vector<size_t> copies = first_copies(set.files);
  std::vector<int64_t> starts{0};
  Finding repeated;
  Finding leaked;
  for (size_t i = 0; i < copies.size(); ++i) {
    starts.push_back(starts.back() + set.files[i].layout.count);
    if (copies[i] == i) continue;
    const std::string& path = set.files[i].path;
    const std::string& first = set.files[copies[i]].path;
    const std::string message = path == first
                                    ? fmt::format("{} is listed twice", path)
                                    : fmt::format("{} has the same tokens as {}", path, first);
    if (starts.back() > validated_from && starts[copies[i]] < validated_from) {
      leaked.add(message + ", so data.valid_fraction holds out tokens that are trained on too");
    } else {
      repeated.add(message + ", so its tokens count twice");
    }
  }
  leaked.report(set.warnings);
  repeated.report(set.warnings);
}

}  // namespace braid::data
