#pragma once

#include "braid/kernels/view.h"

// tokens [T], in i32; table [words, D], in f32, from `first_word` on; y [T, D]. A token that the
// table lacks gets zeros.

namespace braid::kernels {

void embedding_forward(const View& tokens, const View& table, const View& y,
                       int64_t first_word = 0);
void embedding_backward(const View& tokens, const View& dy, const View& d_table, Write write,
                        int64_t first_word = 0);

}  // namespace braid::kernels
