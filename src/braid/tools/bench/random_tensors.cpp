#include "braid/tools/bench/random_tensors.h"

#include <algorithm>

#include "braid/base/random.h"

namespace braid::bench {

using kernels::View;

View RandomTensors::blank(DType dtype, int64_t rows, int64_t columns) {
  View view{{}, dtype, rows, columns};
  view.address = pool_.allocate("a benchmark's tensor", view.bytes());
  stream_->run([&] { kernels().fill(view, NAN); });
  return view;
}

View RandomTensors::normal(DType dtype, int64_t rows, int64_t columns, double deviation,
                           bool by_token) {
  const View view = blank(dtype, rows, columns);
  const int64_t period = by_token ? std::min(rows, kPeriod) : rows;
  const View first = blank(DType::F32, period, columns);
  std::vector<float> values(first.size());
  for (int64_t i = 0; i < first.size(); ++i) {
    values[i] = static_cast<float>(deviation * braid::normal(pool_.allocation_count(), i));
  }
  device_.upload(values, first.address);
  stream_->run([&] {
    kernels().copy(first, view.slice({0, period}), kernels::Write::Overwrite);
    for (int64_t done = period; done < rows; done *= 2) {
      const Range more{0, std::min(done, rows - done)};
      kernels().copy(view.slice(more), view.slice(more.shifted(done)), kernels::Write::Overwrite);
    }
  });
  return view;
}

View RandomTensors::integers(const std::vector<int32_t>& values) {
  View view{{}, DType::I32, std::ssize(values), 1};
  view.address = pool_.allocate("a benchmark's tensor", view.bytes());
  device_.upload(values, view.address);
  return view;
}

Numbers RandomTensors::read(const View& view) {
  Numbers numbers;
  if (view.dtype == DType::BF16) {
    for (const Bf16 value : device_.download<Bf16>(view.address, view.size()))
      numbers.push_back(to_float(value));
  } else {
    for (const float value : device_.download<float>(view.address, view.size()))
      numbers.push_back(value);
  }
  return numbers;
}

bool RandomTensors::repeats(const View& view) {
  const std::vector<char> bytes = device_.download<char>(view.address, view.bytes());
  const int64_t period = view.slice({0, std::min(kPeriod, view.rows)}).bytes();
  return std::equal(bytes.begin() + period, bytes.end(), bytes.begin());
}

}  // namespace braid::bench
