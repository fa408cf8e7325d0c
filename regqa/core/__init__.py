"""Images, boxes and transforms, in RAS millimetres, and the kernels that sample them."""
