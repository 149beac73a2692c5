#include "braid/train/data_cursor.h"

namespace braid::train {

Range DataCursor::sequences_of(int64_t step) const {
  const int64_t end = position_after(step).in_data / config_.data.seq_len;
  return {end - config_.train.global_batch, end};
}

int64_t DataCursor::tokens_through(int64_t batch) const {
  return start_.position.in_data +
         (batch - skipped_.batch_of(start_.step)) * config_.batch_tokens();
}

checkpoint::DataPosition DataCursor::position_after(int64_t step) const {
  return {tokens_through(skipped_.batch_of(step)),
          start_.position.tokens + (step - start_.step) * config_.batch_tokens()};
}

std::vector<Range> DataCursor::skipped_tokens_after(int64_t step) const {
  std::vector<Range> tokens = start_.history.skipped_tokens;
  for (const Range batches : skipped_.through(step)) {
    if (batches.begin > skipped_.batch_of(start_.step))
      tokens.push_back({tokens_through(batches.begin - 1), tokens_through(batches.end - 1)});
  }
  return tokens;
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
