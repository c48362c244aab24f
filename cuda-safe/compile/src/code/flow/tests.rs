//! PTX as people write it. The suite `kernels` tries what compilers write.

use super::Access::{self, MayWrite, None as Unused, Read, Unknown, Write};
use super::{Outline, Trace, trace};
use crate::code::Ptx;
use proptest::prelude::*;

fn traced(text: &str) -> Option<Trace> {
    let units = [Ptx::new(text).ok()?];
    trace(&units, &Outline::new(&units), "k")
}

/// Returns what a kernel does through `a`, `b` and the global `g`. It starts with their addresses in registers.
fn accesses(before: &str, body: &str) -> [Access; 3] {
    let trace = traced(&format!(
        ".global .u32 g; {before} .entry k(.param .u64 a, .param .u64 b) {{
            ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; mov.u64 %g, g; {body} }}"
    ));
    let Trace {
        parameters,
        globals,
        ..
    } = trace.unwrap();
    let of = |index: usize| parameters[index].addresses[&0].max(parameters[index].indexed);
    [of(0), of(1), globals.get("g").copied().unwrap_or_default()]
}

#[test]
fn an_address_is_followed_through_registers() {
    for (body, expected) in [
        (
            "ld.u32 %r, [%a+4]; @%p st.global.u32 [%b+-4], %r;",
            [Read, Write, Unused],
        ),
        (
            "mad.wide.u32 %a, %r, 4, %a; red.add.u32 [%a], 1; ld.u32 %r, [g];",
            [Write, Unused, Read],
        ),
        (
            "mov.u64 %x, %a; ld.u32 %r, [%x]; mov.u64 %x, %b; st.u32 [%x], %r;",
            [Read, Write, Unused],
        ),
        (
            "L: st.u32 [%a], 0; add.u64 %a, %a, 4; @%p bra L;",
            [Write, Unused, Unused],
        ),
        (
            "bra B; A: st.u32 [%x], 0; ret; B: and.b64 %x, %g, -16; bra A;",
            [Unused, Unused, Write],
        ),
        (
            "selp.b64 %x, %a, %b, %p; st.u32 [%x], 0;",
            [MayWrite, MayWrite, Unused],
        ),
        (
            "sub.s64 %d, %a, %b; add.s64 %p, %b, %i; add.s64 %x, %p, %d; st.u8 [%x], 0;",
            [Write, Unused, Unused],
        ),
        (
            "sub.s64 %d, %b, %g; add.s64 %x, %a, %d; st.u8 [%x], 0;",
            [Unknown; 3],
        ),
        (
            "and.b64 %d, %b, 15; add.s64 %x, %a, %d; st.u8 [%x], 0;",
            [Write, Unknown, Unused],
        ),
        (
            "mov.b64 {%l, %h}, %g; st.v2.u32 [%a], {%l, %h};",
            [Write, Unused, Unknown],
        ),
        (
            "{ .reg .b64 g; mov.b64 g, %a; st.u8 [g], 0; } ld.u8 %r, [g];",
            [Write, Unused, Read],
        ),
        (
            "bar.red.popc.u32 %r, 0, %p; add.u32 %r, %r, 1; mad.wide.u32 %x, %r, 4, %a; st.u8 [%x], 0;",
            [MayWrite, Unused, Unused],
        ),
        (
            "// st.u8 [%a], 0;\n /* } */ .loc 1 2 3, function_name $f, inlined_at 1 2 3\n st.u8 [%b], 0;",
            [Unused, Write, Unused],
        ),
        (
            "cp.async.bulk.global.shared::cta.bulk_group [%a], [%s], 16; cp.async.ca.shared.global [%s], [%b], 4;",
            [Write, Read, Unused],
        ),
        (
            "sust.b.1d.b32.trap [%a, {%r}], {%r}; tex.1d.v4.f32.s32 {%f, _, _, _}, [%b, {%r}];",
            [Write, Read, Unused],
        ),
        (
            "sub.s64 %d, %b, %a; selp.b64 %d, %d, 0, %p; add.s64 %x, %a, %d; st.u8 [%x], 0;",
            [Unknown, MayWrite, Unused],
        ),
        ("novel.op [%a], %g;", [Unknown, Unused, Unknown]),
    ] {
        assert_eq!(accesses("", body), expected, "{body}");
    }
}

#[test]
fn an_address_is_followed_through_local_memory() {
    for (body, expected) in [
        (
            "ld.u64 %x, [%sp+8]; st.u8 [%x], 0;",
            [Unused, Write, Unused],
        ),
        (
            "add.u64 %x, %sp, %i; ld.u64 %x, [%x]; st.u8 [%x], 0;",
            [Unknown, Unknown, Unused],
        ),
        (
            "add.u64 %y, %sp, 0; ld.u64 %x, [%y]; st.u8 [%x], 0;",
            [Write, Unused, Unused],
        ),
        (
            "st.u64 [%sp], 0; ld.u64 %x, [%sp]; st.u8 [%x], 0;",
            [Write, Unused, Unused],
        ),
        ("st.u64 [%g], %sp;", [Unknown, Unknown, Write]),
    ] {
        let start = ".local .b8 depot[16]; cvta.local.u64 %sp, depot; st.v2.u64 [%sp], {%a, %b};";
        assert_eq!(accesses("", &[start, body].concat()), expected, "{body}");
    }
}

#[test]
fn an_address_is_followed_through_calls() {
    const FUNCTIONS: &str = "
        .extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 v);
        .func (.reg .u64 %to) next(.reg .u64 %from) { add.u64 %to, %from, 4; ret; }
        .func down(.reg .u64 %p) { st.u8 [%p], 0; call down, (%p); }
        .func count() { red.add.u32 [g], 1; }";
    for (body, expected) in [
        (
            "call (%x), next, (%a); call (%y), next, (%b); ld.u8 %r, [%x]; st.u8 [%y], %r;",
            [Read, Write, Unused],
        ),
        ("call.uni down, (%b);", [Unused, Write, Unused]),
        ("call count;", [Unused, Unused, Write]),
        ("call (%r), vprintf, (%g, %a);", [Read, Unused, Read]),
        (
            "p: .callprototype _ (.param .b64 _); call %f, (%a), p;",
            [Unknown, Unused, Write],
        ),
    ] {
        assert_eq!(accesses(FUNCTIONS, body), expected, "{body}");
    }
}

#[test]
fn a_global_is_reached_through_another_that_starts_with_its_address() {
    let held = ".const .u64 held[2] = {0, generic(g)};";
    assert_eq!(
        accesses(held, "ld.const.u64 %x, [held+8]; ld.u8 %r, [%x];")[2],
        Read
    );
    assert_eq!(
        accesses(held, "ld.const.u64 %x, [held+8]; st.u8 [%x], 0;")[2],
        Unknown
    );
    assert_eq!(
        accesses(held, "mov.u64 %x, held; st.u64 [%a], %x;")[2],
        Unknown
    );
}

#[test]
fn each_parameter_has_its_size() {
    let trace = traced(
        ".visible .entry k(.param .u8 a, .param.f32 b, .param .u64 .ptr.global.align 16 c,
         .param .align 8 .b8 d[0x18]) .maxntid 32, 1, 1 .pragma \"nounroll\"; { ret; }",
    );
    assert!(
        trace
            .unwrap()
            .parameters
            .iter()
            .map(|it| it.size)
            .eq([1, 4, 8, 24])
    );
}

/// Each of these would take hours, or all of the stack, without its limit.
#[test]
fn the_time_is_linear_and_a_limit_never_hides_a_write() {
    let chain = |len: usize, calls: usize| {
        let call = |index: usize| format!("call f{}, (%p);", index + 1).repeat(calls);
        let functions =
            (0..len).map(|index| format!(".func f{index}(.reg .u64 %p) {{ {} }}", call(index)));
        String::from_iter(functions) + &format!(".func f{len}(.reg .u64 %p) {{ st.u8 [%p], 0; }}")
    };
    for functions in [chain(40, 2), chain(5000, 1)] {
        assert!(accesses(&functions, "call f0, (%a);")[0] >= Unknown);
    }
    let backwards =
        String::from_iter((0..5000).map(|index| format!("mov.u64 %x{index}, %x{};", index + 1)));
    assert!(
        accesses(
            "",
            &format!("st.u8 [%x0], 0; {backwards} mov.u64 %x5000, %g;")
        )[2] >= Unknown
    );

    let globals = String::from_iter((0..200).map(|index| format!(".global .u8 g{index};")));
    let stores = String::from_iter((0..200).map(|index| format!("st.u8 [g{index}], 0;")));
    let trace = traced(&format!("{globals} .entry k() {{ {stores} }}")).unwrap();
    assert_eq!(
        trace.globals.values().filter(|&&it| it >= Unknown).count(),
        200
    );
}

const PIECES: &str = "ld.param.u64 ld.v2.u64 st.u64 atom.u64 add.u64 mad.u64 mov.u64 call cp .func .entry .param \
    .local .reg .global .b8 k a g %x %y L : , , ; ; [ ] { } ( ) + - = @ 8 9223372036854775807 /* \"";

fn pieces(most: usize) -> impl Strategy<Value = String> {
    let piece = prop::sample::select(Vec::from_iter(PIECES.split(' ')));
    prop::collection::vec(piece, 0..most).prop_map(|pieces| pieces.join(" "))
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn any_text_is_read_to_its_end(body in pieces(60), after in pieces(20)) {
        let trace = traced(&format!(".entry k(.param .u64 a) {{ {body} }} {after}"));
        prop_assert_eq!(trace.unwrap().parameters.len(), 1);
    }
}
