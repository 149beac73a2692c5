#include "braid/kernels/elementwise.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "braid/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::HWY_NAMESPACE {

/// Calls `body(T, at)` for every vector of `like`, whose elements are T, on all threads.
template <class Body>
void for_elements(const View& like, const Body& body) {
  with_type(like.dtype, [&](auto type) HWY_ATTR {
    parallel_for(like.size(), 2 * kMaxLanes, [&](Range share, int) HWY_ATTR {
      const Body local = body;  // Vector stores may alias anything but a local.
      for_vectors(share, [&](auto at) INLINED { local(type, at); });
    });
  });
}

void fill(const View& to, float value) {
  if (value == 0) {
    parallel_for(to.bytes(), kAlignment, [&](Range share, int) {
      std::fill_n(pointer(to.address) + share.begin, share.size(), std::byte{0});
    });
  } else {
    for_elements(to, [=]<class T>(T, auto at) INLINED { store(splat(value), row<T>(to), at); });
  }
}

void copy(const View& from, const View& to, Write write) {
  with_type(from.dtype, [&]<class From>(From) HWY_ATTR {
    for_elements(to, [=]<class T>(T, auto at)
                         INLINED { store(load(row<From>(from), at), row<T>(to), at, write); });
  });
}

void add(const View& a, const View& b, const View& sum) {
  for_elements(sum, [=]<class T>(T, auto at) INLINED {
    store(hn::Add(load(row<T>(a), at), load(row<T>(b), at)), row<T>(sum), at);
  });
}

void subtract(const View& a, const View& b, const View& difference) {
  for_elements(difference, [=]<class T>(T, auto at) INLINED {
    store(hn::Sub(a ? load(row<T>(a), at) : zero(), load(row<T>(b), at)), row<T>(difference), at);
  });
}

void swiglu_forward(const View& gate, const View& up, const View& y) {
  for_elements(y, [=]<class T>(T, auto at) INLINED {
    const Vec g = load(row<T>(gate), at);
    store(hn::Mul(hn::Mul(g, sigmoid(g)), load(row<T>(up), at)), row<T>(y), at);
  });
}

void swiglu_backward(const View& gate, const View& up, const View& dy, const View& d_gate,
                     const View& d_up) {
  for_elements(dy, [=]<class T>(T, auto at) INLINED {
    const Vec g = load(row<T>(gate), at);
    const Vec u = load(row<T>(up), at);
    const Vec d = load(row<T>(dy), at);
    const Vec s = sigmoid(g);
    const Vec silu = hn::Mul(g, s);
    const Vec slope = hn::MulAdd(silu, hn::Sub(splat(1), s), s);
    store(hn::Mul(hn::Mul(d, u), slope), row<T>(d_gate), at);
    store(hn::Mul(d, silu), row<T>(d_up), at);
  });
}

}  // namespace braid::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels {

HWY_EXPORT(fill);
HWY_EXPORT(copy);
HWY_EXPORT(add);
HWY_EXPORT(subtract);
HWY_EXPORT(swiglu_forward);
HWY_EXPORT(swiglu_backward);

void fill(const View& to, float value) { HWY_DYNAMIC_DISPATCH(fill)(to, value); }

void copy(const View& from, const View& to, Write write) {
  HWY_DYNAMIC_DISPATCH(copy)(from, to, write);
}

void add(const View& a, const View& b, const View& sum) { HWY_DYNAMIC_DISPATCH(add)(a, b, sum); }

void subtract(const View& a, const View& b, const View& difference) {
  HWY_DYNAMIC_DISPATCH(subtract)(a, b, difference);
}

void swiglu_forward(const View& gate, const View& up, const View& y) {
  HWY_DYNAMIC_DISPATCH(swiglu_forward)(gate, up, y);
}

void swiglu_backward(const View& gate, const View& up, const View& dy, const View& d_gate,
                     const View& d_up) {
  HWY_DYNAMIC_DISPATCH(swiglu_backward)(gate, up, dy, d_gate, d_up);
}

}  // namespace braid::kernels
#endif
