#include "braid/base/shape.h"

#include <fmt/ranges.h>

namespace braid {

int64_t rows_of(const Shape& shape) { return shape.empty() ? 1 : shape.front().size; }

int64_t columns_of(const Shape& shape) {
  int64_t columns = 1;
  for (size_t i = 1; i < shape.size(); ++i) columns *= shape[i].size;
  return columns;
}

std::vector<int64_t> sizes_of(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : shape) sizes.push_back(dim.size);
  return sizes;
}

std::string describe(const std::vector<int64_t>& sizes) { return fmt::format("{}", sizes); }

std::vector<Box> boxes_of(Range elements, int64_t width) {
  std::vector<Box> boxes;
  while (!elements.empty()) {
    const int64_t row = elements.begin / width;
    const int64_t column = elements.begin % width;
    if (column == 0 && elements.size() >= width) {
      boxes.push_back({{row, row + elements.size() / width}, {0, width}});
    } else {
      boxes.push_back({{row, row + 1}, {column, std::min(width, column + elements.size())}});
    }
    elements.begin += boxes.back().size();
  }
  return boxes;
}

}  // namespace braid
