#include "braid/train/datasets.h"

#include <bit>
#include <cmath>
#include <sstream>

#include "braid/base/random.h"
#include "braid/base/text.h"
#include "braid/checkpoint/folder.h"
#include "braid/comm/collectives/host.h"
#include "braid/data/packing.h"
#include "braid/train/data_changes.h"
#include "braid/train/data_checks.h"
#include "braid/train/tokenizer_choice.h"

namespace braid::train {
namespace {

using data::Take;

struct SourceInputs {
  Config::Source source;
  DataInput train, valid;
};

/// Datasets, before anything is refused that a run which has begun may go on with.
struct Opened {
  Datasets datasets;
  std::vector<std::string> faults;
  bool trims_train = false;
  bool trims_valid = false;
};

ValidationSet validation_set(const Config& config, const Config::Source& source,
                             const DataInput& input, const std::string& key, int64_t tokens,
                             bool pads_tail = false) {
  data::Dataset dataset = input.for_validation(key, tokens, pads_tail);
  if (!validated_sequences(config, dataset).has_counted_target(INT64_MAX)) {
    throw InputError(
        "{} = {}: no target counts in {}, so it has no loss{}", key, config.spelling(key),
        key == input.key() ? "what is validated" : "the tail of " + input.key(),
        input.corpus().has_loss_mask() ? "; of a chat, only the assistant's turns count" : "");
  }
  return {source.name, source.weight, std::move(dataset), input.tokens_per_byte()};
}

ValidationSet open_valid(const Config& config, const Config::Source& source, DataInput& valid,
                         bool pads_tail = false) {
  valid.join();
  warn_of_repeats(valid);
  ValidationSet set =
      validation_set(config, source, valid, valid.key(), valid.corpus().size(), pads_tail);
  warn_of_cuts(config, valid, set.dataset);
  return set;
}

ValidationSet open_tail(const Config& config, const SourceInputs& inputs, int64_t tokens) {
  const int64_t least = config.data.packing == data::Packing::Whole ? 2 : config.data.seq_len + 1;
  if (tokens < least) {
    throw InputError(
        "data.valid_fraction = {} holds out {} of {}, too few for a sequence of data.seq_len = {}; "
        "give a larger fraction, or {}",
        config.spelling("data.valid_fraction"), counted(tokens, "token"), inputs.train.key(),
        config.data.seq_len, inputs.valid.key());
  }
  return validation_set(config, inputs.source, inputs.train, "data.valid_fraction", tokens);
}

/// Where the tail begins that data.valid_fraction holds out of a source.
int64_t end_of_training(const Config& config, const SourceInputs& inputs) {
  data::Corpus& corpus = inputs.train.corpus();
  const int64_t size = corpus.size();
  const int64_t end = size - std::llround(config.data.valid_fraction * static_cast<double>(size));
  if (inputs.valid.is_given() || end == size) return size;
  if (config.data.packing != data::Packing::Whole) return end;
  // A long document is cut rather than take most of the training data with it.
  constexpr int64_t kFarthest = 1 << 20;
  return document_start(corpus, end, std::max(config.data.seq_len, std::min(end / 2, kFarthest)));
}

/// Finds every source's files, keeps those for validation out of training, and compares them.
std::vector<SourceInputs> find_inputs(const Config& config, Take take, const DataFacts& facts) {
  std::vector<SourceInputs> all;
  for (const Config::Source& source : config.data.sources()) {
    all.push_back(
        {source, {config, source, "train", take, &facts}, {config, source, "valid", take, &facts}});
  }
  for (SourceInputs& inputs : all) {
    for (const SourceInputs& other : all) {
      if (inputs.train.files.empty() || other.valid.files.empty()) continue;
      hold_out(inputs.train, other.valid, other.valid.key(), take, config.data.seq_len + 1);
    }
  }
  const DataInput& first =
      std::ranges::find_if(all, &DataInput::is_given, &SourceInputs::train)->train;
  for (SourceInputs& inputs : all) {
    compare_contents(first, inputs.train);
    compare_contents(first, inputs.valid);
  }
  return all;
}

/// A line for each input, with its key and fingerprint.
std::string list_fingerprints(const Config& config) try {
  const DataFacts none;
  std::string lines;
  for (SourceInputs& inputs : find_inputs(config, Take::Data, none)) {
    for (DataInput* input : {&inputs.train, &inputs.valid}) {
      if (input->is_given()) lines += fmt::format("{} {}\n", input->files_key(), input->join());
    }
  }
  return lines;
} catch (const std::runtime_error&) {
  return "";  // Opening the datasets reports the fault.
}

/// Counts one rank's share of each part of the data that is not `known`.
PackingCounts count_share(const Config& config, const DataFacts& known, int rank, int ranks) try {
  PackingCounts shares;
  if (config.data.packing != data::Packing::Whole) return shares;
  const auto count = [&](const DataInput& input, Range part) {
    const std::string key = input.packing_key(part);
    if (known.packing.contains(key)) return;
    const data::DocumentPacker packer(input.shared_corpus(), part, config.data.seq_len);
    shares[key] = packer.count(split(packer.blocks(), ranks, rank));
  };
  for (SourceInputs& inputs : find_inputs(config, Take::Data, known)) {
    for (DataInput* input : {&inputs.train, &inputs.valid}) {
      if (!input->is_given()) continue;
      input->join();
      const int64_t size = input->corpus().size();
      const int64_t end = input == &inputs.train ? end_of_training(config, inputs) : size;
      count(*input, {0, end});
      if (end < size) count(*input, {end, size});
    }
  }
  return shares;
} catch (const InputError&) {
  return {};  // Opening the datasets reports the fault, after those that may have caused it.
}

Opened open_inputs(const Config& config, Take take, const NamedTokenizer& of_model,
                   const DataFacts& facts = {}) {
  std::vector<SourceInputs> all = find_inputs(config, take, facts);
  std::vector<const DataInput*> every;
  for (const SourceInputs& inputs : all) every.insert(every.end(), {&inputs.train, &inputs.valid});
  const TokenizerChoice tokenizer = agree_on_tokenizer(config, every, of_model);

  std::vector<data::Blend::Source> blend;
  std::vector<ValidationSet> valid;
  uint64_t fingerprint = 0;
  for (SourceInputs& inputs : all) {
    const Config::Source& source = inputs.source;
    if (DataInput& train = inputs.train; train.is_given()) {
      const uint64_t own = train.join();
      fingerprint = source.name.empty() ? own
                                        : hash(hash(hash(fingerprint, source.name), own),
                                               std::bit_cast<uint64_t>(source.weight));
      const int64_t end = end_of_training(config, inputs);
      warn_of_repeats(train, end);
      warn_of_text(config, train);
      blend.push_back({source.name, source.weight, train.for_training(end)});
      warn_of_cuts(config, train, blend.back().dataset);
      if (config.data.valid_fraction > 0 && !inputs.valid.is_given())
        valid.push_back(open_tail(config, inputs, train.corpus().size() - end));
    }
    if (inputs.valid.is_given()) valid.push_back(open_valid(config, source, inputs.valid));
  }

  Opened opened{{data::Blend(std::move(blend)), std::move(valid), fingerprint, tokenizer.folder,
                 tokenizer.warnings}};
  for (const SourceInputs& inputs : all) {
    opened.trims_train = opened.trims_train || inputs.train.is_trimmed;
    opened.trims_valid = opened.trims_valid || inputs.valid.is_trimmed;
  }
  for (const DataInput* input : every) {
    input->tell(input->warnings, opened.datasets.warnings);
    input->tell(input->faults, opened.faults);
  }
  return opened;
}

/// Opens all files instead, if those are what a checkpoint was trained on.
void follow(const Config& config, const checkpoint::Header& header, Opened& opened) {
  if (!opened.trims_train || opened.datasets.fingerprint == header.data_fingerprint) return;
  try {
    Opened all = open_inputs(config, Take::All, {"the model", opened.datasets.tokenizer});
    if (all.datasets.fingerprint != header.data_fingerprint) return;
    opened = std::move(all);
    opened.datasets.warnings.emplace_back(
        "data.train keeps the files that the checkpoint was trained on, though a new run would "
        "leave some out");
  } catch (const InputError&) {
    return;  // No run can have read them all.
  }
}

/// The header of the checkpoint that the run will start from. Restoring reports any fault in it.
std::optional<checkpoint::Header> starting_header(const Config& config) {
  const auto read = [](const auto& find) -> std::optional<checkpoint::Header> {
    try {
      return checkpoint::Weights(find()).header();
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
  };
  const checkpoint::Folder folder = checkpoint::Folder::of_run(config.run.dir);
  for (std::vector<int64_t> steps = folder.steps(); !steps.empty(); steps.pop_back()) {
    if (auto header = read([&] { return folder.file(steps.back()); })) return header;
  }
  if (config.train.branch.empty()) return std::nullopt;
  return read([&] { return checkpoint::find_checkpoint(config.train.branch); });
}

/// Whether version 0.1.0 would validate on other tokens.
bool validates_otherwise(const Config& config, const std::vector<ValidationSet>& valid,
                         bool is_trimmed) {
  return !valid.empty() &&
         (is_trimmed || validated_sequences(config, valid[0].dataset).is_spread());
}

void warn_of_other_validation(const checkpoint::Header& header,
                              std::vector<std::string>& warnings) {
  // Every later version writes this key.
  if (has_key(config::parse_ini(header.config, "the checkpoint's config"), "train.device")) return;
  warnings.push_back(fmt::format(
      "an earlier Braid chose other tokens to validate on, so the loss is not comparable with the "
      "run's valid_loss up to step {}",
      header.step));
}

/// The tails that data.valid_fraction holds out, and the other sources' own validation data.
ValidationData open_held_out(const Config& config, const checkpoint::Header& header,
                             const NamedTokenizer& of_model) {
  Opened opened = open_inputs(config, Take::Data, of_model, {{}, kept_packing(config.run.dir)});
  follow(config, header, opened);
  ValidationData tail{opened.datasets.valid, {}, opened.datasets.warnings};
  tail.warnings.insert(tail.warnings.end(), opened.faults.begin(), opened.faults.end());
  if (opened.datasets.fingerprint != header.data_fingerprint) {
    tail.warnings.push_back(fmt::format("{} has changed, so the run did not hold out its tail",
                                        config.data.training_name()));
  }
  std::ranges::move(changes_of_held_out(config, header), std::back_inserter(tail.warnings));
  if (validates_otherwise(config, tail.sets, false))
    warn_of_other_validation(header, tail.warnings);
  return tail;
}

}  // namespace

DataFacts find_data_facts(const Config& config, comm::Communicator& world, int checker) {
  std::string own;
  comm::agree(world, [&] { own = world.rank() == checker ? list_fingerprints(config) : ""; });
  DataFacts facts;
  std::istringstream lines(comm::all_gather(world, own)[checker]);
  for (std::string key; lines >> key;) lines >> facts.fingerprints[key];
  facts.packing = gather_packing(config.run.dir, world, [&](const PackingCounts& known) {
    return count_share(config, {facts.fingerprints, known}, world.rank(), world.size());
  });
  return facts;
}

Datasets open_datasets(const Config& config, const DataFacts& facts) {
  Opened opened = open_inputs(config, Take::Data, tokenizer_of_start(config), facts);
  const auto differs = [&] {
    return validates_otherwise(config, opened.datasets.valid, opened.trims_valid);
  };
  if (opened.trims_train || differs()) {
    if (const std::optional<checkpoint::Header> header = starting_header(config)) {
      follow(config, *header, opened);
      if (differs()) warn_of_other_validation(*header, opened.datasets.warnings);
    }
  }
  for (const std::string& fault : opened.faults) {
    if (checkpoint::Folder::of_run(config.run.dir).steps().empty()) throw InputError(fault);
    opened.datasets.warnings.push_back(fault);
  }
  return opened.datasets;
}

Datasets open_datasets(const Config& config, Take take) {
  Opened opened = open_inputs(config, take, tokenizer_of_start(config));
  std::vector<std::string>& warnings = opened.datasets.warnings;
  warnings.insert(warnings.end(), opened.faults.begin(), opened.faults.end());
  return opened.datasets;
}

ValidationData open_validation(const Config& config, const Evaluated& model, bool pads_tail) {
  const NamedTokenizer of_model{"the model", model.tokenizer};
  if (config.data.valid_fraction > 0 && model.header != nullptr)
    return open_held_out(config, *model.header, of_model);
  ValidationData data;
  bool is_trimmed = false;
  for (const Config::Source& source : config.data.sources()) {
    DataInput valid(config, source, "valid", Take::Data);
    if (!valid.is_given()) continue;
    if (!valid.faults.empty()) throw InputError("{}: {}", valid.key(), valid.faults.front());
    agree_on_tokenizer(config, {&valid}, of_model);
    data.sets.push_back(open_valid(config, source, valid, pads_tail));
    data.content = valid.content();
    valid.tell(valid.warnings, data.warnings);
    is_trimmed = is_trimmed || valid.is_trimmed;
  }
  if (data.sets.empty()) {
    throw InputError(model.header == nullptr
                         ? "give a file to evaluate on, after the model"
                         : "the run had no validation data; give a file after the checkpoint");
  }
  if (model.header != nullptr && validates_otherwise(config, data.sets, is_trimmed))
    warn_of_other_validation(*model.header, data.warnings);
  return data;
}

data::Dataset validated_sequences(const Config& config, const data::Dataset& dataset) {
  if (config.train.eval_tokens == 0) return dataset;
  return dataset.sample(std::max<int64_t>(config.train.eval_tokens / config.data.seq_len, 1));
}

double blended_loss(const std::vector<ValidationSet>& sets, const std::vector<double>& losses) {
  double weights = 0;
  for (const ValidationSet& set : sets) weights += set.weight;
  double mean = 0;
  for (size_t i = 0; i < sets.size(); ++i)
    mean +=
        losses[i] * (weights > 0 ? sets[i].weight / weights : 1 / static_cast<double>(sets.size()));
  return mean;
}

}  // namespace braid::train
