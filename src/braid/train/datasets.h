#pragma once

#include <optional>

#include "braid/data/windows.h"
#include "braid/train/config.h"

namespace braid::train {

struct Datasets {
  data::Windows train;
  std::optional<data::Windows> valid;
  uint64_t fingerprint = 0;  ///< Of the tokens that data.train names.
};

/// Opens what the [data] section names. Anything wrong with it is an InputError.
Datasets open_datasets(const Config& config);

}  // namespace braid::train
