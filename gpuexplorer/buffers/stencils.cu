// A block's gradient, normal and curvature. `Number` is the field's type, and is defined before this.
using Cell = gx::Iterator<const Number>;
using Result = gx::Iterator<Cell::Real>;

// Every result is computed before any is stored, so that the loads are shared.
template <class Component> __device__ void store_vector(Result out, Component component) {
    Cell::Real results[3];
#pragma unroll
    for (int dim = 0; dim < 3; ++dim)
        if (dim < out.dimensions()) results[dim] = component(dim);
#pragma unroll
    for (int dim = 0; dim < 3; ++dim)
        if (dim < out.dimensions()) out[dim] = results[dim];
}

extern "C" __global__ void gradient(Result out, Cell cell, double spacing) {
    if (gx::to_thread_cell(out, cell)) store_vector(out, [&](int dim) { return cell.gradient(dim, spacing); });
}

extern "C" __global__ void normal(Result out, Cell cell, double spacing) {
    if (gx::to_thread_cell(out, cell)) store_vector(out, [&](int dim) { return cell.normal(dim, spacing); });
}

extern "C" __global__ void curvature(Result out, Cell cell, double spacing) {
    if (gx::to_thread_cell(out, cell)) *out = cell.curvature(spacing);
}
