#pragma once

#include <optional>

#include "braid/config/config.h"
#include "braid/data/content.h"
#include "braid/data/dataset.h"
#include "braid/data/file_set.h"
#include "braid/train/packing_counts.h"

namespace braid::train {

/// What takes long to find out about the data, and ranks therefore share.
struct DataFacts {
  std::map<std::string, uint64_t> fingerprints;  ///< By DataInput::files_key.
  PackingCounts packing;
};

/// What one key, such as data.train or a source's `valid`, names. Synthetic data has no files.
/// Every fault is an InputError that names the key.
class DataInput : public data::FileSet {
 public:
  /// `config` and any `facts` must outlive the input. `field` is "train" or "valid".
  DataInput(const Config& config, const Config::Source& source, const std::string& field,
            data::Take take, const DataFacts* facts = nullptr);

  const std::string& key() const { return key_; }
  bool is_given() const { return is_given_; }
  bool is_text() const { return !files.empty() && files.front().layout.is_text; }
  std::optional<data::Content> content() const;
  /// Known for the bytes of a text, and for a tokenized folder without loss masks.
  std::optional<double> tokens_per_byte() const;

  /// Joins the files into `corpus`, and returns its fingerprint, whose sample finds a wrong format
  /// before the first step.
  uint64_t join();
  data::Corpus& corpus() const { return *corpus_; }
  const std::shared_ptr<data::Corpus>& shared_corpus() const { return corpus_; }

  /// What the fingerprint is known by, on one host.
  std::string files_key() const;
  /// What a count of `part` is known by.
  std::string packing_key(Range part) const;

  /// The sequences of the first `tokens` of the corpus, in the order of training.
  data::Dataset for_training(int64_t tokens) const;
  /// The sequences of the last `tokens`. `blamed_key` has chosen that many.
  data::Dataset for_validation(const std::string& blamed_key, int64_t tokens,
                               bool pads_tail = false) const;

  /// Appends the `notes` about this input to `lines`, each with the key before it.
  void tell(const std::vector<std::string>& notes, std::vector<std::string>& lines) const;

 private:
  void check_documents() const;
  data::Dataset dataset(const std::string& blamed_key, Range part,
                        std::optional<uint64_t> shuffle_key, bool pads_tail) const;

  const Config* config_;
  const DataFacts* facts_;
  std::string source_name_;
  std::string key_;
  bool is_given_;
  int64_t synthetic_sequences_;
  std::shared_ptr<data::Corpus> corpus_;
  uint64_t fingerprint_ = 0;
};

}  // namespace braid::train
