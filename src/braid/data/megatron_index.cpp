// The index has the magic string, a version in u64, a dtype's code, and in u64 the counts of
// sequences and of documents. Three tables follow: each sequence's length in i32, its byte offset
// in i64, and each document's first sequence in i64.

#include "braid/data/megatron_index.h"

#include <algorithm>
#include <map>

#include "braid/base/error.h"

namespace braid::data {
namespace {

constexpr std::string_view kIndexMagic{"MMIDIDX\0\0", 9};
constexpr int64_t kLengthsAt = 34;

}  // namespace

MegatronIndex::MegatronIndex(FileBytes file) : file_(std::move(file)) {
  const std::string& name = file_.name;
  if (file_.header_at(0, std::ssize(kIndexMagic)) != kIndexMagic ||
      file_.number_at<uint64_t>(9) != 1)
    throw InputError("{} is not version 1 of Megatron's memory-mapped index", name);
  const std::map<int, std::pair<int64_t, bool>> types{{1, {1, false}}, {2, {1, true}},
                                                      {3, {2, true}},  {4, {4, true}},
                                                      {5, {8, true}},  {8, {2, false}}};
  const int code = file_.number_at<uint8_t>(17);
  if (!types.contains(code))
    throw InputError("{} has the dtype code {}, which is no integer type of Megatron's", name,
                     code);
  std::tie(layout_.width, layout_.is_signed) = types.at(code);

  const auto sequences = file_.number_at<uint64_t>(18);
  const auto documents = file_.number_at<uint64_t>(26);
  const auto room = static_cast<uint64_t>(file_.size - kLengthsAt);
  if (sequences > room / 12 || documents > (room - 12 * sequences) / 8)
    throw InputError("{} is truncated: it is too short for its {} sequences", name, sequences);
  sequences_ = static_cast<int64_t>(sequences);
  documents_ = static_cast<int64_t>(documents);
  if (sequences_ == 0) return;
  const auto last_length = file_.number_at<uint32_t>(kLengthsAt + 4 * (sequences_ - 1));
  const auto last_offset = file_.number_at<int64_t>(kLengthsAt + 12 * sequences_ - 8);
  if (last_offset < 0 || last_offset > INT64_MAX / 2 || last_offset % layout_.width != 0)
    throw InputError("{} is damaged: its last sequence has an impossible offset", name);
  layout_.count = last_offset / layout_.width + last_length;
}

std::vector<int64_t> MegatronIndex::read_table(int64_t table, Range entries) const {
  const std::string bytes = file_.read(table + 8 * entries.begin, 8 * entries.size());
  if (std::ssize(bytes) < 8 * entries.size())
    throw InputError("{} has shrunk since the run began", file_.name);
  std::vector<int64_t> values(entries.size());
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(values.data()));
  if (!std::ranges::is_sorted(values) || (!values.empty() && values.front() < 0))
    throw InputError("{} is damaged: its documents or sequences are out of order", file_.name);
  return values;
}

std::vector<int64_t> MegatronIndex::starts_of(Range documents) const {
  std::vector<int64_t> starts = read_table(kLengthsAt + 12 * sequences_, documents);
  if (starts.empty()) return starts;
  if (starts.back() > sequences_)
    throw InputError("{} is damaged: a document begins after its last sequence", file_.name);
  const Range sequences{starts.front(), std::min(starts.back() + 1, sequences_)};
  const std::vector<int64_t> offsets = read_table(kLengthsAt + 4 * sequences_, sequences);
  for (int64_t& start : starts)
    start = start == sequences_ ? layout_.count : offsets[start - sequences.begin] / layout_.width;
  return starts;
}

int64_t MegatronIndex::first_document_after(int64_t position) const {
  Range unknown{0, documents_};
  while (!unknown.empty()) {
    const int64_t middle = unknown.begin + unknown.size() / 2;
    if (starts_of({middle, middle + 1})[0] > position) {
      unknown.end = middle;
    } else {
      unknown.begin = middle + 1;
    }
  }
  return unknown.begin;
}

std::vector<int64_t> MegatronIndex::document_ends(Range part) const {
  const int64_t first = first_document_after(part.begin);
  std::vector<int64_t> ends = starts_of({first, std::max(first, first_document_after(part.end))});
  if (part.end == layout_.count && !part.empty()) ends.push_back(layout_.count);
  for (int64_t& end : ends) --end;
  if (!std::ranges::all_of(ends, [&](int64_t end) { return part.contains(end); }))
    throw InputError("{} is damaged: its documents or sequences are out of order", file_.name);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());  // A document may be empty.
  return ends;
}

}  // namespace braid::data
