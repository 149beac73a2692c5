#include "braid/train/data_cursor.h"

#include <set>

namespace braid::train {

Range DataCursor::sequences_of(int64_t step) const {
  const int64_t end = position_after(step).in_data / config_.data.seq_len;
  return {end - config_.train.global_batch, end};
}

checkpoint::DataPosition DataCursor::position_after(int64_t step) const {
  const int64_t trained = step - start_.step;
  int64_t skipped = 0;
  for (const Range steps : config_.data.skip_steps) {
    if (steps.begin > start_.step && steps.begin <= step) skipped += steps.size();
  }
  return {start_.position.in_data + (trained + skipped) * config_.batch_tokens(),
          start_.position.tokens + trained * config_.batch_tokens()};
}

std::vector<Range> DataCursor::skipped_tokens_after(int64_t step) const {
  std::set<int64_t> jumps;
  for (const Range steps : config_.data.skip_steps) {
    if (steps.begin > start_.step && steps.begin <= step) jumps.insert(steps.begin);
  }
  std::vector<Range> skipped = start_.history.skipped_tokens;
  for (const int64_t jump : jumps) {
    skipped.push_back(
        {position_after(jump - 1).in_data, position_after(jump).in_data - config_.batch_tokens()});
  }
  return skipped;
}

std::vector<int64_t> DataCursor::source_sequences_after(int64_t step) const {
  const auto counts = [&](int64_t tokens) {
    return blend_.order().counts(tokens / config_.data.seq_len);
  };
  std::vector<int64_t> trained = counts(position_after(step).in_data);
  for (const Range skipped : skipped_tokens_after(step)) {
    const std::vector<int64_t> before = counts(skipped.begin);
    const std::vector<int64_t> after = counts(skipped.end);
    for (size_t i = 0; i < trained.size(); ++i) trained[i] -= after[i] - before[i];
  }
  return trained;
}

std::map<std::string, int64_t> DataCursor::source_tokens_after(int64_t step) const {
  const std::vector<int64_t> sequences = source_sequences_after(step);
  std::map<std::string, int64_t> tokens;
  for (size_t i = 0; i < sequences.size(); ++i)
    tokens[blend_.sources()[i].name] = sequences[i] * config_.data.seq_len;
  tokens.erase("");
  return tokens;
}

}  // namespace braid::train
