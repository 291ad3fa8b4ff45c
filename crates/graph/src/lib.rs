//! Oarlock's program IR, builder, autodiff and distribution passes.
