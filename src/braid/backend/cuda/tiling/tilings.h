#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace braid::cuda {

/// The candidate tilings of one problem. The first is the default.
template <class Tiling>
struct Tilings {
  std::string problem;
  std::vector<Tiling> all;
  std::vector<std::string> names;

  /// The name must say how this problem gets cut. A tiling that cuts it as an earlier one does is
  /// left out.
  void add(const Tiling& tiling, std::string name) {
    if (std::find(names.begin(), names.end(), name) != names.end()) return;
    all.push_back(tiling);
    names.push_back(std::move(name));
  }
};

}  // namespace braid::cuda
