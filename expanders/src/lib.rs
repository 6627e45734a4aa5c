//! Strategies for choosing which node group to grow: options in, options out.
