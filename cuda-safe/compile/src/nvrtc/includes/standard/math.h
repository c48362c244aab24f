// NVRTC has the functions built in.
#pragma once

// Its built-ins for these values are not constant expressions.
#pragma nv_diagnostic push
#pragma nv_diag_suppress 39, 222
__device__ constexpr float __cuda_safe_infinity() { return 1.0f / 0.0f; }
__device__ constexpr float __cuda_safe_nan() { return -(0.0f / 0.0f); }
#pragma nv_diagnostic pop

#define INFINITY (__cuda_safe_infinity())
#define NAN (__cuda_safe_nan())
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)

#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476

typedef float float_t;
typedef double double_t;

// The built-ins take all floats or all doubles. For other arguments, C++ computes in double.
// All names here are reserved ones, since macros such as T are common.
namespace __cuda_safe {
template <class> struct __number {};
#define __CUDA_SAFE_NUMBER(type) template <> struct __number<type> { typedef double __double; };
__CUDA_SAFE_NUMBER(bool) __CUDA_SAFE_NUMBER(char) __CUDA_SAFE_NUMBER(signed char) __CUDA_SAFE_NUMBER(unsigned char)
__CUDA_SAFE_NUMBER(wchar_t) __CUDA_SAFE_NUMBER(char16_t) __CUDA_SAFE_NUMBER(char32_t) __CUDA_SAFE_NUMBER(short)
__CUDA_SAFE_NUMBER(unsigned short) __CUDA_SAFE_NUMBER(int) __CUDA_SAFE_NUMBER(unsigned) __CUDA_SAFE_NUMBER(long)
__CUDA_SAFE_NUMBER(unsigned long) __CUDA_SAFE_NUMBER(long long) __CUDA_SAFE_NUMBER(unsigned long long)
__CUDA_SAFE_NUMBER(float) __CUDA_SAFE_NUMBER(double) __CUDA_SAFE_NUMBER(long double)

// Has a member only for numbers that no built-in takes as they are.
template <class _A, class _B, class _C, class = double, class = double, class = double> struct __mixed {};
template <class _A, class _B, class _C>
struct __mixed<_A, _B, _C, typename __number<_A>::__double, typename __number<_B>::__double,
               typename __number<_C>::__double> { typedef int __yes; };
template <> struct __mixed<float, float, float> {};
template <> struct __mixed<double, double, double> {};
}

#define __CUDA_SAFE_FOR(a, b, c) typename __cuda_safe::__mixed<a, b, c>::__yes = 0> __device__ inline
#define __CUDA_SAFE_FOR_ONE template <class _A, __CUDA_SAFE_FOR(_A, _A, _A)
#define __CUDA_SAFE_FOR_TWO template <class _A, class _B, __CUDA_SAFE_FOR(_A, _B, _B)
#define __CUDA_SAFE_FOR_THREE template <class _A, class _B, class _C, __CUDA_SAFE_FOR(_A, _B, _C)

#define __CUDA_SAFE_ONE(result, f) __CUDA_SAFE_FOR_ONE result f(_A __a) { return ::f((double)__a); }
#define __CUDA_SAFE_REAL(f) __CUDA_SAFE_ONE(double, f)
#define __CUDA_SAFE_TEST(f) __CUDA_SAFE_ONE(bool, f)
#define __CUDA_SAFE_AND(f, second) __CUDA_SAFE_FOR_ONE double f(_A __a, second __b) { return ::f((double)__a, __b); }
#define __CUDA_SAFE_TWO(f) __CUDA_SAFE_FOR_TWO double f(_A __a, _B __b) { return ::f((double)__a, (double)__b); }

__CUDA_SAFE_REAL(acos) __CUDA_SAFE_REAL(acosh) __CUDA_SAFE_REAL(asin) __CUDA_SAFE_REAL(asinh) __CUDA_SAFE_REAL(atan)
__CUDA_SAFE_REAL(atanh) __CUDA_SAFE_REAL(cbrt) __CUDA_SAFE_REAL(ceil) __CUDA_SAFE_REAL(cos) __CUDA_SAFE_REAL(cosh)
__CUDA_SAFE_REAL(erf) __CUDA_SAFE_REAL(erfc) __CUDA_SAFE_REAL(exp) __CUDA_SAFE_REAL(exp2) __CUDA_SAFE_REAL(expm1)
__CUDA_SAFE_REAL(fabs) __CUDA_SAFE_REAL(floor) __CUDA_SAFE_REAL(lgamma) __CUDA_SAFE_REAL(log) __CUDA_SAFE_REAL(log10)
__CUDA_SAFE_REAL(log1p) __CUDA_SAFE_REAL(log2) __CUDA_SAFE_REAL(logb) __CUDA_SAFE_REAL(nearbyint) __CUDA_SAFE_REAL(rint)
__CUDA_SAFE_REAL(round) __CUDA_SAFE_REAL(sin) __CUDA_SAFE_REAL(sinh) __CUDA_SAFE_REAL(sqrt) __CUDA_SAFE_REAL(tan)
__CUDA_SAFE_REAL(tanh) __CUDA_SAFE_REAL(tgamma) __CUDA_SAFE_REAL(trunc)
__CUDA_SAFE_ONE(int, ilogb) __CUDA_SAFE_ONE(long, lrint) __CUDA_SAFE_ONE(long, lround)
__CUDA_SAFE_ONE(long long, llrint) __CUDA_SAFE_ONE(long long, llround)
__CUDA_SAFE_AND(frexp, int*) __CUDA_SAFE_AND(ldexp, int) __CUDA_SAFE_AND(scalbn, int) __CUDA_SAFE_AND(scalbln, long)
__CUDA_SAFE_TWO(atan2) __CUDA_SAFE_TWO(copysign) __CUDA_SAFE_TWO(fdim) __CUDA_SAFE_TWO(fmax) __CUDA_SAFE_TWO(fmin)
__CUDA_SAFE_TWO(fmod) __CUDA_SAFE_TWO(hypot) __CUDA_SAFE_TWO(nextafter) __CUDA_SAFE_TWO(remainder)
__CUDA_SAFE_FOR_TWO double remquo(_A __a, _B __b, int* __c) { return ::remquo((double)__a, (double)__b, __c); }
__CUDA_SAFE_FOR_THREE double fma(_A __a, _B __b, _C __c) { return ::fma((double)__a, (double)__b, (double)__c); }

// Five built-ins are not those of C++: pow(float, int) gives a float, and the tests give an int. So std has its own.
// They are templates, so that after `using namespace std` the built-ins win a tie.
namespace __cuda_safe {
__CUDA_SAFE_TWO(pow)
__CUDA_SAFE_TEST(isfinite) __CUDA_SAFE_TEST(isinf) __CUDA_SAFE_TEST(isnan) __CUDA_SAFE_TEST(signbit)
}
using __cuda_safe::pow; using __cuda_safe::isfinite; using __cuda_safe::isinf; using __cuda_safe::isnan;
using __cuda_safe::signbit;

#define __CUDA_SAFE_POWER(type) template <class = void> __device__ inline type pow(type __a, type __b) { return ::pow(__a, __b); }
#define __CUDA_SAFE_TEST_OF(type, f) template <class = void> __device__ inline bool f(type __a) { return ::f(__a); }
#define __CUDA_SAFE_TESTS(f) using __cuda_safe::f; __CUDA_SAFE_TEST_OF(float, f) __CUDA_SAFE_TEST_OF(double, f)

namespace std {
using __cuda_safe::pow;
__CUDA_SAFE_POWER(float) __CUDA_SAFE_POWER(double)
__CUDA_SAFE_TESTS(isfinite) __CUDA_SAFE_TESTS(isinf) __CUDA_SAFE_TESTS(isnan) __CUDA_SAFE_TESTS(signbit)

using ::float_t; using ::double_t; using ::abs; using ::acos; using ::acosf; using ::acosh; using ::acoshf;
using ::asin; using ::asinf; using ::asinh; using ::asinhf; using ::atan; using ::atanf; using ::atan2; using ::atan2f;
using ::atanh; using ::atanhf; using ::cbrt; using ::cbrtf; using ::ceil; using ::ceilf; using ::copysign;
using ::copysignf; using ::cos; using ::cosf; using ::cosh; using ::coshf; using ::erf; using ::erff; using ::erfc;
using ::erfcf; using ::exp; using ::expf; using ::exp2; using ::exp2f; using ::expm1; using ::expm1f; using ::fabs;
using ::fabsf; using ::fdim; using ::fdimf; using ::floor; using ::floorf; using ::fma; using ::fmaf; using ::fmax;
using ::fmaxf; using ::fmin; using ::fminf; using ::fmod; using ::fmodf; using ::frexp; using ::frexpf; using ::hypot;
using ::hypotf; using ::ilogb; using ::ilogbf; using ::ldexp; using ::ldexpf; using ::lgamma; using ::lgammaf;
using ::llrint; using ::llrintf; using ::llround; using ::llroundf; using ::log; using ::logf; using ::log10;
using ::log10f; using ::log1p; using ::log1pf; using ::log2; using ::log2f; using ::logb; using ::logbf; using ::lrint;
using ::lrintf; using ::lround; using ::lroundf; using ::modf; using ::modff; using ::nan; using ::nanf;
using ::nearbyint; using ::nearbyintf; using ::nextafter; using ::nextafterf; using ::powf; using ::remainder;
using ::remainderf; using ::remquo; using ::remquof; using ::rint; using ::rintf; using ::round; using ::roundf;
using ::scalbln; using ::scalblnf; using ::scalbn; using ::scalbnf; using ::sin; using ::sinf; using ::sinh;
using ::sinhf; using ::sqrt; using ::sqrtf; using ::tan; using ::tanf; using ::tanh; using ::tanhf; using ::tgamma;
using ::tgammaf; using ::trunc; using ::truncf;
}
