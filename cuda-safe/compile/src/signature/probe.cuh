// Spells a kernel's parameters, with their layouts, in the symbol of a variable.
namespace cuda_safe_absent {}
using namespace cuda_safe_absent;

namespace cuda_safe_probe {
template <class... T> struct list {};
template <int Size, int Align, class Integer> struct layout {};

// The integer of an enum, and `void` for any other type.
template <class T, bool = __is_enum(T)> struct integer { typedef void type; };
template <class T> struct integer<T, true> { typedef __underlying_type(T) type; };

// It is `void` for an incomplete type.
template <class T, class = void> struct layout_of { typedef void type; };
template <class T> struct layout_of<T, decltype(void(sizeof(T)))> {
    typedef layout<sizeof(T), alignof(T), typename integer<T>::type> type;
};
template <> struct layout_of<void> { typedef void type; };
template <> struct layout_of<const void> { typedef void type; };

// What a pointer, a span or a view leads to. As one trait, the last two could be ambiguous.
template <class T> struct ranked { typedef void type; };
template <template <class, int> class V, class T, int N> struct ranked<V<T, N>> { typedef T type; };
template <class T> struct element : ranked<T> {};
template <class T> struct element<T*> { typedef T type; };
template <template <class> class V, class T> struct element<V<T>> { typedef T type; };

template <class F> struct parameters { typedef void type; };
template <class... P> struct parameters<void(P...)> {
    typedef list<list<P, typename layout_of<P>::type, typename layout_of<typename element<P>::type>::type>...> type;
};
}
