#pragma once

#include <optional>

#include "braid/checkpoint/format.h"
#include "braid/config/config.h"
#include "braid/data/blend.h"
#include "braid/data/content.h"
#include "braid/train/data_input.h"

namespace braid::train {

/// What one source is validated on.
struct ValidationSet {
  std::string name;  ///< Empty without a blend.
  double weight = 1;
  data::Dataset dataset;
  std::optional<double> tokens_per_byte;
};

struct Datasets {
  data::Blend train;
  std::vector<ValidationSet> valid;
  uint64_t fingerprint = 0;         ///< A hash of the training tokens, and of a blend's weights.
  std::filesystem::path tokenizer;  ///< Empty if the run has none.
  std::vector<std::string> warnings;
};

/// Opens the data that the config names. Any fault in the data is an InputError. A run that
/// resumes or branches gets the files that its checkpoint was trained on, also those that a new run
/// would leave out.
Datasets open_datasets(const Config& config, const DataFacts& facts = {});

/// The same, whatever the checkpoints say. With Take::All, it reads what version 0.1.0 did.
Datasets open_datasets(const Config& config, data::Take take);

/// For `open_datasets`. The first rank of each node, `checker`, samples and checks the tokens for
/// the others, and all ranks count together what whole packing makes of them.
DataFacts find_data_facts(const Config& config, comm::Communicator& world, int checker);

/// For config::Surroundings.
inline int64_t count_epoch(const Config& config) { return open_datasets(config).train.count(); }

struct ValidationData {
  std::vector<ValidationSet> sets;
  std::optional<data::Content> content;  ///< That of data.valid's files.
  std::vector<std::string> warnings;
};

/// A model that is to be evaluated.
struct Evaluated {
  const checkpoint::Header* header = nullptr;  ///< Null for a Hugging Face folder.
  std::filesystem::path tokenizer;
};

/// Opens what the run validates on, and of the training data only what data.valid_fraction needs.
ValidationData open_validation(const Config& config, const Evaluated& model,
                               bool pads_tail = false);

/// The sequences that a validation takes: all, or as many as train.eval_tokens allows.
data::Dataset validated_sequences(const Config& config, const data::Dataset& dataset);

/// The mean of the sets' `losses` by the sources' weights, or the plain mean if all those are 0.
double blended_loss(const std::vector<ValidationSet>& sets, const std::vector<double>& losses);

}  // namespace braid::train
