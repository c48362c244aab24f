//! Single instructions at the edges of their definitions.

use crate::gpu::Gpu;

/// Checks what each snippet leaves in `%r0`.
#[track_caller]
fn check(cases: &[(&str, u32)]) {
    for &(snippet, expected) in cases {
        let found = Gpu::default().eval(&format!("{snippet}; st.global.b32 [%out], %r0;"), 1);
        assert_eq!(found, Ok(vec![expected]), "{snippet}");
    }
}

const fn minus(value: u32) -> u32 {
    value.wrapping_neg()
}

#[test]
fn integers_wrap_and_respect_their_sign() {
    check(&[
        ("add.u32 %r1, 0xffffffff, 3; shr.u32 %r0, %r1, 1", 1),
        ("mul.hi.u32 %r0, -1, -1", minus(2)),
        ("mul.hi.s32 %r0, -1, -1", 0),
        ("mul.hi.u64 %d0, -1, 6; cvt.u32.u64 %r0, %d0", 5),
        ("mul.wide.s16 %r0, -300, 300", minus(90_000)),
        (
            "mad.wide.s32 %d0, -2, 0x40000000, -0x100000000; mov.b64 {_, %r0}, %d0",
            minus(2),
        ),
        ("mad.hi.u32 %r0, 0x80000000, 8, 1", 5),
        ("div.s32 %r0, -7, 2", minus(3)),
        ("rem.s32 %r0, -7, 2", minus(1)),
        ("div.s32 %r0, 0x80000000, -1", 0x8000_0000),
        ("div.u32 %r0, 1, 0", u32::MAX),
        ("min.s32 %r0, -1, 1", minus(1)),
        ("min.u32 %r0, -1, 1", 1),
        ("abs.s32 %r0, -5", 5),
    ]);
}

#[test]
fn shifts_and_bit_fields_clamp_their_counts() {
    check(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shr.s32 %r0, -8, 99", minus(1)),
        ("shf.l.wrap.b32 %r0, 0xa0000000, 1, 36", 0x1a),
        ("shf.r.clamp.b32 %r0, 5, 6, 40", 6),
        ("bfe.u32 %r0, 0xabcd, 4, 8", 0xbc),
        ("bfe.s32 %r0, 0xabcd, 4, 8", 0xffff_ffbc),
        ("bfe.s32 %r0, -1, 4, 0", 0),
        ("bfi.b32 %r0, 0x123, 0xabcd, 4, 8", 0xa23d),
        ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741", 0xff77_4411),
        ("lop3.b32 %r0, 0xff00, 0x1234, 0x5678, 0xca", 0x1278),
        ("popc.b64 %r0, -1", 64),
        ("clz.b32 %r0, 1", 31),
        ("brev.b32 %r0, 1", 1 << 31),
        ("bfind.u32 %r0, 0", u32::MAX),
        ("mov.b32 %r0, {-2, 1}", 0x1_fffe),
    ]);
}

#[test]
fn conversions_extend_round_and_saturate() {
    check(&[
        ("cvt.s32.s8 %r0, 0x180", minus(128)),
        ("cvt.u16.s8 %r0, -1", 0xffff),
        ("cvt.sat.u8.s32 %r0, -4", 0),
        ("cvt.sat.s8.u32 %r0, -4", 127),
        ("cvt.rni.s32.f32 %r0, 2.5", 2),
        ("cvt.rmi.s32.f64 %r0, -2.5", minus(3)),
        ("cvt.rzi.u32.f32 %r0, 1e+20", u32::MAX),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000", 0),
        ("cvt.rn.f32.s32 %r0, -3", (-3_f32).to_bits()),
        ("cvt.rn.f32.u64 %r0, -1", (u64::MAX as f32).to_bits()),
        ("cvt.rn.f32.f64 %r0, 0.1", 0.1_f32.to_bits()),
        ("cvt.sat.f32.f32 %r0, 1.5", 1_f32.to_bits()),
    ]);
}

#[test]
fn floats_fuse_flush_and_round_as_asked() {
    check(&[
        (
            "fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002",
            0x2880_0000,
        ),
        ("fma.rm.f32 %r0, 1.0, 1.0, -1e-30", 0x3f7f_ffff),
        ("fma.rp.f32 %r0, 1.0, 1.0, 1e-30", 0x3f80_0001),
        ("add.f32 %r0, 0f00000001, 0f00000001", 2),
        ("add.ftz.f32 %r0, 0f00000001, 0f00000001", 0),
        ("min.f32 %r0, 0f7FC00000, 2.0", 2_f32.to_bits()),
        ("copysign.f32 %r0, -1.0, 2.0", (-2_f32).to_bits()),
        ("rsqrt.approx.f32 %r0, 4.0", 0.5_f32.to_bits()),
    ]);
}

#[test]
fn comparisons_know_signs_and_nans() {
    for (test, holds) in [
        ("lt.s32 %p0, -1, 0", true),
        ("lt.u32 %p0, -1, 0", false),
        ("eq.b16 %p0, 0x10001, 1", true),
        ("ne.f32 %p0, 0f7FC00000, 0.0", false),
        ("neu.f32 %p0, 0f7FC00000, 0.0", true),
        ("nan.f64 %p0, 1.0, 0.0", false),
        ("ge.and.s64 %p0, 1, 1, !%p1", false),
        ("gt.or.s64 %p0, 1, 1, %p1", true),
    ] {
        check(&[(
            &format!("mov.pred %p1, -1; setp.{test}; selp.u32 %r0, 1, 0, %p0"),
            holds.into(),
        )]);
    }
}

#[test]
fn guards_and_scopes_choose_what_runs() {
    check(&[
        (
            "mov.pred %p0, 0; mov.u32 %r0, 1; @%p0 mov.u32 %r0, 2; @!%p0 add.u32 %r0, %r0, 10; @%p0 trap",
            11,
        ),
        (
            "mov.u32 %r0, 1; { .reg.b32 %r0; mov.u32 %r0, 2; bra L; trap; L: } { bra L; trap; L: } membar.gl",
            1,
        ),
    ]);
}

#[test]
fn generic_addresses_reach_every_space() {
    check(&[
        (
            ".shared .b32 s[2]; cvta.shared.u64 %d0, s; st.b32 [%d0+4], 5; ld.shared.b32 %r0, [s+4]",
            5,
        ),
        (
            ".local .b32 l; st.local.b32 [l], -2; cvta.local.u64 %d0, l; ld.s8 %r0, [%d0]",
            minus(2),
        ),
        ("cvta.param.u64 %d0, out; ld.b32 %r0, [%d0+4]", 0x7f00),
        (
            "add.u64 %d0, %out, 4; st.cs.v2.b16 [%d0+-4], {1, 2}; ld.global.nc.L2::128B.b32 %r0, [%out]",
            0x2_0001,
        ),
    ]);
}

#[test]
fn atomics_store_the_new_value_and_return_the_old() {
    for (update, new) in [
        ("cas.b32 %r0, [%out], 5, 9", 9),
        ("cas.b32 %r0, [%out], 4, 9", 5),
        ("exch.b32 %r0, [%out], 8", 8),
        ("min.s32 %r0, [%out], -1", minus(1)),
        ("inc.u32 %r0, [%out], 5", 0),
        ("dec.u32 %r0, [%out], 3", 3),
    ] {
        let body =
            format!("red.add.u32 [%out], 5; atom.relaxed.gpu.{update}; st.b32 [%out+4], %r0;");
        assert_eq!(Gpu::default().eval(&body, 2), Ok(vec![new, 5]), "{update}");
    }
}

#[test]
fn last_block_knows_its_place_in_its_cluster() {
    let mut gpu = Gpu::new([6, 2, 1], [1; 3]);
    gpu.cluster = [2, 2, 1];
    let body =
        "st.v4.b32 [%out], {%clusterid.x, %nclusterid.x, %cluster_ctarank, %cluster_nctarank};";
    assert_eq!(gpu.eval(body, 4), Ok(vec![2, 3, 3, 4]));
}
