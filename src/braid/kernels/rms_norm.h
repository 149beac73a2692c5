#pragma once

#include "braid/kernels/view.h"

// x, y [tokens, D]; gain [D], in f32.

namespace braid::kernels {

void rms_norm_forward(const View& x, const View& gain, float eps, const View& y);

int64_t rms_norm_backward_workspace(int64_t width, int threads);
void rms_norm_backward(const View& x, const View& gain, float eps, const View& dy, const View& dx,
                       Write dx_write, const View& d_gain, Address workspace);

}  // namespace braid::kernels
