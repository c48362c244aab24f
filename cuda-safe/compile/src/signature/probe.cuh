// Spells a kernel's parameters, with their layouts, in the symbol of a variable. The names are reserved ones, since
// sources have macros such as `T` and `N`.
#undef list
#undef layout
namespace cuda_safe_absent {}
using namespace cuda_safe_absent;

namespace cuda_safe_probe {
template <class... _Type> struct list {};
template <int _Size, int _Align, class _Integer> struct layout {};

// The integer of an enum, and `void` for any other type.
template <class _Type, bool = __is_enum(_Type)> struct _IntegerOf { typedef void _Is; };
template <class _Type> struct _IntegerOf<_Type, true> { typedef __underlying_type(_Type) _Is; };

// It is `void` for an incomplete type.
template <class _Type, class = void> struct _LayoutOf { typedef void _Is; };
template <class _Type> struct _LayoutOf<_Type, decltype(void(sizeof(_Type)))> {
    typedef layout<sizeof(_Type), alignof(_Type), typename _IntegerOf<_Type>::_Is> _Is;
};
template <> struct _LayoutOf<void> { typedef void _Is; };
template <> struct _LayoutOf<const void> { typedef void _Is; };

// What a pointer, a span or a view leads to. As one trait, the last two could be ambiguous.
template <class _Type> struct _Ranked { typedef void _Is; };
template <template <class, int> class _Wrapper, class _Type, int _Rank>
struct _Ranked<_Wrapper<_Type, _Rank>> { typedef _Type _Is; };
template <class _Type> struct _ElementOf : _Ranked<_Type> {};
template <class _Type> struct _ElementOf<_Type*> { typedef _Type _Is; };
template <template <class> class _Wrapper, class _Type> struct _ElementOf<_Wrapper<_Type>> { typedef _Type _Is; };

template <class _Function> struct _Parameters { typedef void _Is; };
template <class... _Parameter> struct _Parameters<void(_Parameter...)> {
    typedef list<list<_Parameter, typename _LayoutOf<_Parameter>::_Is,
                      typename _LayoutOf<typename _ElementOf<_Parameter>::_Is>::_Is>...> _Is;
};
}
