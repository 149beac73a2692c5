#pragma once

#include "braid/kernels/view.h"

// tokens [T], in i32; table [vocab, D], in f32; y [T, D].

namespace braid::kernels {

void embedding_forward(const View& tokens, const View& table, const View& y);
void embedding_backward(const View& tokens, const View& dy, const View& d_table, Write write);

}  // namespace braid::kernels
