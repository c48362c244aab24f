// What a build asks the compiler beside the signatures, as the parameters of functions.
#include <stddef.h>

// Each type is complete only if `cuda_safe.cuh` has defined it.
namespace cuda_safe { namespace detail { struct Included; struct Checked; } }
__device__ void cuda_safe_header(cuda_safe::detail::Included*, cuda_safe::detail::Checked*);

// A field's offset and its first three lengths as an array, which are 0 where it has none.
template <int Offset, int... Lens> struct cuda_safe_place;
template <class T> struct cuda_safe_axis { typedef T of; static constexpr int len = 0; };
template <class T, size_t N> struct cuda_safe_axis<T[N]> { typedef T of; static constexpr int len = N; };
template <class T, int Offset> struct cuda_safe_field {
    typedef cuda_safe_axis<T> first;
    typedef cuda_safe_axis<typename first::of> second;
    typedef cuda_safe_axis<typename second::of> third;
    typedef cuda_safe_place<Offset, first::len, second::len, third::len> place;
    typedef typename third::of of;
};
