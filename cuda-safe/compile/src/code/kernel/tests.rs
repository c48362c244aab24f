use super::{Given, Kernel};
use crate::signature::Signatures;

/// Returns why a kernel with one parameter, of this mangled type, refuses an argument.
fn refusal(mangled: &str, size: usize, given: Given) -> Option<String> {
    let signature = Signatures::default().get(&format!("_Z1k{mangled}"));
    let kernel = Kernel::new(None, Some(signature.unwrap()), Some(vec![size]));
    let refusal = kernel.refusal("k", [given].into_iter());
    let difference = kernel.parameters().unwrap()[0].pattern().difference(given);
    assert_eq!(difference != 0, refusal.is_some(), "{given} for {mangled}");
    refusal
}

fn buffer<T>() -> Given {
    Given::memory::<T>(8)
}

#[test]
fn what_may_be_meant_is_accepted() {
    for (mangled, given) in [
        ("f", Given::value::<f32>()),
        ("f", Given::value::<std::num::Wrapping<f32>>()),
        ("f", Given::value::<[u8; 4]>()),
        ("j", Given::value::<i32>()),
        ("b", Given::value::<u8>()),
        ("6__half", Given::value::<u16>()),
        ("7__half2", Given::value::<u32>()),
        ("6float2", Given::value::<[f32; 2]>()),
        ("5Point", Given::value::<f64>()),
        ("y", buffer::<f32>()),
        ("y", Given::TEXTURE),
        ("Pf", Given::value::<u64>()),
        ("Pf", buffer::<u8>()),
        ("Pf", buffer::<[[f32; 3]; 3]>()),
        ("Pv", buffer::<f64>()),
        ("PKc", buffer::<f64>()),
        ("Pj", buffer::<i32>()),
        ("P6float4", buffer::<f32>()),
        ("P5uint4", buffer::<f64>()),
        ("P6uchar4", buffer::<u32>()),
        ("P13__nv_bfloat16", buffer::<u16>()),
        ("P5Point", buffer::<f32>()),
        ("PPf", buffer::<u64>()),
        ("4ViewI6float4Li1EE", Given::memory::<[f32; 4]>(24)),
        ("4ViewIKjLi2EE", Given::memory::<i32>(40)),
    ] {
        assert_eq!(refusal(mangled, given.size(), given), None);
    }
}

#[test]
fn what_is_surely_wrong_is_refused_with_both_types() {
    for (mangled, size, given, expected) in [
        (
            "f",
            4,
            Given::value::<i32>(),
            "is i32 and the parameter is float; a literal",
        ),
        (
            "f",
            4,
            Given::value::<f64>(),
            "has 8 bytes and the parameter has 4: it is f64 and the parameter is float",
        ),
        (
            "i",
            4,
            Given::value::<f32>(),
            "is f32 and the parameter is int",
        ),
        (
            "d",
            8,
            buffer::<f64>(),
            "is a buffer of f64 and the parameter is double",
        ),
        (
            "6float4",
            16,
            Given::value::<[f64; 2]>(),
            "is [f64; 2] and the parameter is float4",
        ),
        (
            "Pf",
            8,
            Given::value::<f64>(),
            "is f64 and the parameter is float*",
        ),
        (
            "Pf",
            8,
            Given::TEXTURE,
            "is a texture and the parameter is float*",
        ),
        (
            "PKf",
            8,
            buffer::<f64>(),
            "is a buffer of f64 and the parameter is const float*; convert",
        ),
        ("Pf", 8, buffer::<[i32; 2]>(), "is a buffer of [i32; 2] and"),
        (
            "Px",
            8,
            buffer::<i32>(),
            "is a buffer of i32 and the parameter is long long*",
        ),
        (
            "Pb",
            8,
            buffer::<i32>(),
            "is a buffer of i32 and the parameter is bool*",
        ),
        (
            "N9cuda_safe7TextureE",
            8,
            Given::SURFACE,
            "is a surface and the parameter is cuda_safe::Texture",
        ),
        (
            "4ViewIfLi1EE",
            24,
            Given::memory::<f64>(24),
            "is a view of f64 with rank 1 and the parameter is View<float, 1>",
        ),
        (
            "4ViewIfLi1EE",
            24,
            Given::memory::<u8>(24),
            "is a view of u8 with rank 1 and",
        ),
        (
            "4ViewIfLi1EE",
            24,
            Given::memory::<f32>(40),
            "has the wrong rank: it is a view of f32 with rank 2, and the parameter is View<float, 1>, of rank 1",
        ),
        (
            "7DynViewIKfE",
            144,
            Given::memory::<i32>(144),
            "is a DynView of i32 and the parameter is DynView<const float>",
        ),
    ] {
        let refusal = refusal(mangled, size, given).expect(expected);
        assert!(
            refusal.starts_with(&format!("argument 0 of k, counting from 0, {expected}")),
            "{refusal}"
        );
    }
}

#[test]
fn a_type_of_the_users_with_one_of_our_names_takes_anything_of_its_size() {
    assert_eq!(refusal("7Texture", 24, Given::memory::<f32>(24)), None);
    assert_eq!(refusal("4ViewIfLi2EE", 24, Given::memory::<f64>(24)), None);
}
