#include "braid/kernels/matmul.h"

#include <dnnl.hpp>

#include <map>
#include <tuple>

#include "braid/kernels/access.h"
#include "braid/kernels/elementwise.h"
#include "braid/kernels/threads.h"

namespace braid::kernels {
namespace {

dnnl::memory::desc describe(const Factor& factor) {
  using Tag = dnnl::memory::format_tag;
  return {{factor.rows(), factor.columns()},
          dnnl::memory::data_type::f32,
          factor.transposed ? Tag::ba : Tag::ab};
}

/// oneDNN's primitive for one shape of product.
class Product {
 public:
  Product(const dnnl::engine& engine, const Factor& a, const Factor& b, const View& c, Write write)
      : a_(describe(a), engine, nullptr),
        b_(describe(b), engine, nullptr),
        c_(describe({c}), engine, nullptr) {
    dnnl::primitive_attr attributes;
    if (write == Write::Accumulate) {
      dnnl::post_ops add;
      add.append_sum();
      attributes.set_post_ops(add);
    }
#if DNNL_VERSION_MAJOR >= 3
    primitive_ = dnnl::matmul({engine, a_.get_desc(), b_.get_desc(), c_.get_desc(), attributes});
#else
    primitive_ = dnnl::matmul({{a_.get_desc(), b_.get_desc(), c_.get_desc()}, attributes, engine});
#endif
  }

  void run(const dnnl::stream& stream, Address a, Address b, Address c) {
    a_.set_data_handle(pointer(a));
    b_.set_data_handle(pointer(b));
    c_.set_data_handle(pointer(c));
    primitive_.execute(stream, {{DNNL_ARG_SRC, a_}, {DNNL_ARG_WEIGHTS, b_}, {DNNL_ARG_DST, c_}});
  }

 private:
  dnnl::memory a_, b_, c_;
  dnnl::matmul primitive_;
};

}  // namespace

void matmul(const Factor& a, const Factor& b, const View& c, Write write) {
  if (c.size() == 0 || a.columns() == 0) {
    if (write == Write::Overwrite) fill(c, 0);
    return;
  }
  thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  thread_local const dnnl::stream stream(engine);
  using Key = std::tuple<int64_t, int64_t, int64_t, bool, bool, Write, int>;
  thread_local std::map<Key, Product> products;
  const Key key{c.rows, c.columns, a.columns(), a.transposed, b.transposed, write, thread_count()};
  Product& product = products.try_emplace(key, engine, a, b, c, write).first->second;
  product.run(stream, a.view.address, b.view.address, c.address);
}

}  // namespace braid::kernels
