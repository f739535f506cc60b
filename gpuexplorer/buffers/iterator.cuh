// The iterator that a kernel gets for each field of a block. `launch` puts this file before the kernel's source.
#ifndef GPUEXPLORER_ITERATOR_CUH
#define GPUEXPLORER_ITERATOR_CUH

namespace gx {

namespace detail {
// The type that the host passes for a parameter.
template <class T> struct Passed { using type = T; };
template <class T> struct Passed<const T> : Passed<T> {};
template <class T> struct Passed<T*> { using type = typename Passed<T>::type*; };
template <> struct Passed<char> { using type = signed char; };
template <> struct Passed<long> { using type = long long; };
template <> struct Passed<unsigned long> { using type = unsigned long long; };

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T, class... Choices> constexpr bool one_of = (same<T, Choices> || ...);

template <class T, bool = one_of<T, bool, signed char, unsigned char, short, unsigned short, int, unsigned, long long,
                                 unsigned long long>>
struct Real { using type = T; };
template <class T> struct Real<T, true> { using type = double; };
}  // namespace detail

// Dimension 0 is x, the fastest in memory. Nothing checks that an offset stays within the halo.
template <class T> struct Iterator {
    using Real = typename detail::Real<typename detail::Passed<T>::type>::type;  // T, or double for an integer

    T* pointer;
    long long strides_bytes[4];  // x, y, z and component
    long long indices[3], sizes[3];
    long long launched[3];  // the cells that this launch visits, from the iterator's first
    long long dimension_count;

    __device__ int dimensions() const { return dimension_count; }
    __device__ long long index(int dim) const { return indices[dim]; }  // 0 is the first interior cell
    __device__ long long size(int dim) const { return sizes[dim]; }     // of the interior

    __device__ T& operator*() const { return *pointer; }
    __device__ T& operator[](int number) const { return *component(number); }

    __device__ void shift(int dim, long long amount = 1) {
        pointer = (T*)((const char*)pointer + amount * strides_bytes[dim]);
        indices[dim] += amount;
    }

    __device__ Iterator offset(int dim, long long amount = 1) const {
        Iterator moved = *this;
        moved.shift(dim, amount);
        return moved;
    }

    // An iterator over one component of a vector.
    __device__ Iterator component(int number) const {
        Iterator moved = *this;
        moved.pointer = (T*)((const char*)pointer + number * strides_bytes[3]);
        return moved;
    }

    // Differences are not divided by the distance.
    __device__ Real forward_difference(int dim, int amount = 1) const { return at(dim, amount) - Real(**this); }
    __device__ Real backward_difference(int dim, int amount = 1) const { return Real(**this) - at(dim, -amount); }
    __device__ Real central_difference(int dim, int amount = 1) const { return at(dim, amount) - at(dim, -amount); }

    __device__ Real second_difference(int dim, int amount = 1) const {
        return at(dim, amount) + at(dim, -amount) - Real(2) * Real(**this);
    }

    // A quarter of the central difference of central differences. It reads the halo's corners.
    __device__ Real mixed_difference(int first, int second, int amount = 1) const {
        const Real ahead = offset(first, amount).central_difference(second, amount);
        return (ahead - offset(first, -amount).central_difference(second, amount)) * Real(0.25);
    }

    __device__ Real gradient(int dim, double spacing = 1) const { return central_difference(dim) * Real(0.5 / spacing); }

    // One component of the unit vector up the gradient, or zero where there is no gradient.
    __device__ Real normal(int dim, double spacing = 1) const {
        const Real square = squared_gradient(spacing);
        return square == Real(0) ? Real(0) : gradient(dim, spacing) / sqrt(square);
    }

    // The divergence of the normal.
    __device__ Real curvature(double spacing = 1) const {
        const Real square = squared_gradient(spacing);
        Real sum = 0;
#pragma unroll
        for (int first = 0; first < 3; ++first) {
            if (first >= dimension_count) continue;
            const Real slope = gradient(first, spacing);
            sum += second_difference(first) * (square - slope * slope);
#pragma unroll
            for (int second = 0; second < first; ++second)
                sum -= Real(2) * slope * gradient(second, spacing) * mixed_difference(first, second);
        }
        return square == Real(0) ? Real(0) : sum / (Real(spacing * spacing) * square * sqrt(square));
    }

  private:
    __device__ Real at(int dim, int amount) const { return Real(*offset(dim, amount)); }

    __device__ Real squared_gradient(double spacing) const {
        Real sum = 0;
#pragma unroll
        for (int dim = 0; dim < 3; ++dim)
            if (dim < dimension_count) sum += gradient(dim, spacing) * gradient(dim, spacing);
        return sum;
    }
};

// Moves every iterator to this thread's cell. It is false for the spare threads, which must touch no cell.
template <class T, class... Others> __device__ bool to_thread_cell(Iterator<T>& first, Iterator<Others>&... others) {
    const long long cell[3] = {
        (long long)blockIdx.x * blockDim.x + threadIdx.x,
        blockIdx.y * blockDim.y + threadIdx.y,
        blockIdx.z * blockDim.z + threadIdx.z,
    };
#pragma unroll
    for (int dim = 0; dim < 3; ++dim) (first.shift(dim, cell[dim]), ..., others.shift(dim, cell[dim]));
    return cell[0] < first.launched[0] && cell[1] < first.launched[1] && cell[2] < first.launched[2];
}

namespace detail {
template <class T> struct Passed<Iterator<T>> { using type = Iterator<typename Passed<T>::type>; };
template <class... Parameters> struct Passed<void (*)(Parameters...)> {
    using type = void (*)(typename Passed<Parameters>::type...);
};
}  // namespace detail

template <class Kernel, class... Arguments>
constexpr bool takes = detail::same<typename detail::Passed<Kernel>::type, void (*)(Arguments...)>;

}  // namespace gx

#endif
