#pragma once

#include "braid/inference/saved_model.h"

namespace braid::inference {

/// What gets one score: a file, a tokenized folder, or several of them end to end.
struct EvalInput {
  std::string name;
  std::vector<std::string> entries;  ///< For data.valid.
  int64_t tokens = 0;
  bool is_tokenized = false;  ///< All of it lies in tokenized folders.
  bool is_scratch = false;    ///< It was tokenized for this evaluation.
  bool has_index = false;     ///< All of it has one.
  bool has_loss_mask = false;

  /// `config`, with this as its data.valid.
  Config as_valid(Config config) const;
};

/// The files and tokenized folders of data.valid, in order. If the model has a tokenizer, what is
/// no token file goes through it, into a folder that lasts as long as this object.
class EvalInputs {
 public:
  explicit EvalInputs(const SavedModel& saved);

  const std::vector<EvalInput>& parts() const { return parts_; }
  /// All of data.valid, end to end. It must hold no text to tokenize.
  EvalInput joined() const;

 private:
  struct Scratch {
    std::string path;
    Scratch() = default;
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch();
  };

  void add(const std::string& entry);

  const Config& config_;
  Scratch scratch_;
  std::vector<EvalInput> parts_;
};

}  // namespace braid::inference
