#include "braid/backend/cpu/kernels/kernels.h"

#include <dnnl.hpp>
#include <map>
#include <tuple>

#include "braid/backend/cpu/kernels/access.h"
#include "braid/backend/cpu/kernels/matmul/blocked.h"
#include "braid/backend/cpu/kernels/matmul/matvec.h"
#include "braid/backend/cpu/threads.h"

namespace braid::cpu {
namespace {

bool has_bf16_units() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

bool any_is_bf16(const View& a, const View& b, const View& c) {
  return a.dtype == DType::BF16 || b.dtype == DType::BF16 || c.dtype == DType::BF16;
}

/// `view` itself if it has `dtype`, else room for a copy in `dtype`.
View room_for(const View& view, DType dtype, WorkspaceAllocator& allocator) {
  return view.dtype == dtype ? view : allocator.matrix(dtype, view.rows, view.columns);
}

MatmulOperand convert(const MatmulOperand& operand, DType dtype, WorkspaceAllocator& allocator) {
  const View converted = room_for(operand.view, dtype, allocator);
  if (operand.view.dtype != dtype) copy(operand.view, converted, Write::Overwrite);
  return {converted, operand.transposed};
}

dnnl::memory::desc describe(const MatmulOperand& operand) {
  using Type = dnnl::memory::data_type;
  using Tag = dnnl::memory::format_tag;
  return {{operand.rows(), operand.columns()},
          operand.view.dtype == DType::BF16 ? Type::bf16 : Type::f32,
          operand.transposed ? Tag::ba : Tag::ab};
}

/// oneDNN's primitive for one shape of matmul.
class MatmulPrimitive {
 public:
  MatmulPrimitive(const dnnl::engine& engine, const MatmulOperand& a, const MatmulOperand& b,
                  const View& c, Write write)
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

void onednn_matmul(const MatmulOperand& a, const MatmulOperand& b, const View& c, Write write) {
  thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  thread_local const dnnl::stream stream(engine);
  using Key = std::tuple<int64_t, int64_t, int64_t, DType, DType, bool, bool, Write, int>;
  thread_local std::map<Key, MatmulPrimitive> primitives;
  const Key key{c.rows,       c.columns,    a.columns(), a.view.dtype,  c.dtype,
                a.transposed, b.transposed, write,       thread_count()};
  // A step has a few dozen shapes, but a caller whose lengths vary has ever more.
  constexpr size_t kMostPrimitives = 1024;
  if (primitives.size() > kMostPrimitives) primitives.clear();
  MatmulPrimitive& primitive = primitives.try_emplace(key, engine, a, b, c, write).first->second;
  primitive.run(stream, a.view.address, b.view.address, c.address);
}

}  // namespace

// Room to convert the operands either way, so that the size does not depend on the processor.
int64_t matmul_workspace(const View& a, const View& b, const View& c) {
  if (!any_is_bf16(a, b, c)) return 0;
  WorkspaceAllocator narrowing;
  WorkspaceAllocator widening;
  for (const View& operand : {a, b}) room_for(operand, DType::BF16, narrowing);
  for (const View& operand : {a, b}) room_for(operand, DType::F32, widening);
  for (WorkspaceAllocator* either : {&narrowing, &widening}) room_for(c, DType::F32, *either);
  return std::max(narrowing.used(), widening.used());
}

// If a, b or c is bf16, a processor with bf16 units rounds a and b to bf16; any other
// widens them to f32, which is faster than emulating.
void matmul(const MatmulOperand& a, const MatmulOperand& b, const View& c, Write write,
            Address workspace) {
  if (c.size() == 0 || a.columns() == 0) {
    if (write == Write::Overwrite) fill(c, 0);
    return;
  }
  // oneDNN would first rearrange b, which takes longer than one row's product does.
  if (c.rows == 1 && b.transposed && !any_is_bf16(a.view, b.view, c))
    return matvec(b.view, a.view, c, write);
  const DType dtype = any_is_bf16(a.view, b.view, c) && has_bf16_units() ? DType::BF16 : DType::F32;
  WorkspaceAllocator allocator(workspace);
  const MatmulOperand left = convert(a, dtype, allocator);
  const MatmulOperand right = convert(b, dtype, allocator);
  const bool is_blocked = suits_blocked_matmul(left);
  const auto multiply = is_blocked ? blocked_matmul : onednn_matmul;
  const bool rounds_once =
      dtype == DType::BF16 && (!is_blocked || left.columns() <= blocked_matmul_steps(left));
  if (c.dtype == DType::F32 || rounds_once) return multiply(left, right, c, write);
  const View wide = room_for(c, DType::F32, allocator);
  multiply(left, right, wide, Write::Overwrite);
  copy(wide, c, write);
}

}  // namespace braid::cpu
