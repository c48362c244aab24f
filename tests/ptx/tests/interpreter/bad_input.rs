//! Bad text, bad launches and bad kernels give errors.

use cuda_safe_ptx::{Fault, Launch, Module};

use crate::gpu::{COMMON, Gpu, wrap};

#[test]
fn malformed_statement_is_reported_with_its_line() {
    for (body, message) in [
        (
            "frobnicate.u32 %r0;",
            "unknown instruction in 'frobnicate.u32'",
        ),
        ("add.u32 %r0, %r1;", "2 operands instead of 3 in 'add.u32'"),
        ("add.u32 %r0, %r4, 1;", "unknown symbol '%r4' in 'add.u32'"),
        (
            "add.u32 %r0 %r1, 1;",
            "syntax error near '%r1': expected ',' or ';'",
        ),
        (
            "mov.u32 1, %r0;",
            "the result must go to a register in 'mov.u32'",
        ),
        (
            "ld.v2.b32 %r0, [%out];",
            "1 registers instead of 2 in 'ld.v2.b32'",
        ),
        ("bra nowhere;", "unknown label 'nowhere'"),
        ("L: L:", "'L' is defined twice"),
        (".local .b64 a[4000000000];", "'a' is too large"),
        ("/* ret;", "unterminated comment"),
    ] {
        let log = Module::parse(&wrap(body)).unwrap_err().to_string();
        assert_eq!(log, format!("ptx input, line 7; fatal : {message}"));
    }
}

#[test]
fn text_that_is_no_module_is_refused() {
    for text in [
        "",
        "not ptx",
        "\u{7f}ELF\u{2}é",
        ".version 7",
        ".version 7.8 .target sm_52 .global .b8 a[1] = {1, 2};",
    ] {
        assert_eq!(Module::parse(text).unwrap_err().line, 1, "{text}");
    }
}

#[test]
fn truncated_kernel_is_refused_and_no_damage_panics() {
    let text = wrap(
        ".shared .align 4 .b8 s[8]; L: @!%p0 ld.shared.v2.b32 {%r0, %r1}, [s+0]; mov.b64 %d0, {%r0, %r1}; \
         shfl.sync.up.b32 %r0|%p0, %r1, 1, 0, -1; setp.lt.or.f32 %p0, 1e-3, 0f3F800000, !%p1; \
         tex.level.a1d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%d0, {%r0, %r1}], 0.0; atom.cas.b32 %r0, [%d0], 1, 2; bra L;",
    );
    assert!(Module::parse(&text).is_ok());
    for cut in text.find(".entry").unwrap()..text.rfind('}').unwrap() {
        assert!(Module::parse(&text[..cut]).is_err(), "cut at {cut}");
        for damage in ["", "é", ",", ";", "}", "{", "9", " "] {
            let damaged = format!("{}{damage}{}", &text[..cut], &text[cut + 1..]);
            assert!(
                Module::parse(&damaged)
                    .err()
                    .is_none_or(|error| (4..=8).contains(&error.line)),
                "{damaged}"
            );
        }
    }
}

#[test]
fn unimplemented_instruction_fails_only_when_it_runs() {
    for (statement, name) in [
        ("add.rz.f32x2 %r0, %r1, %r2", "add.rz.f32x2"),
        ("wgmma.fence.sync.aligned", "wgmma.fence.sync.aligned"),
        ("mov.u32 %r0, %pm0", "mov.u32 %pm0"),
    ] {
        let run =
            |taken| Gpu::default().eval(&format!("mov.pred %p0, {taken}; @%p0 {statement};"), 0);
        assert_eq!(run(0), Ok(vec![]));
        assert_eq!(
            run(1),
            Err(Fault::Unsupported {
                line: 7,
                instruction: name.into()
            })
        );
    }
}

#[test]
fn bad_accesses_and_traps_are_faults() {
    for (body, fault) in [
        ("trap;", Fault::Trap),
        (
            "st.b32 [%out+4], 0;",
            Fault::IllegalAddress(0x7f00_0000_0004),
        ),
        (
            "ld.v2.b16 {%h0, %h1}, [%out+2];",
            Fault::MisalignedAddress(0x7f00_0000_0002),
        ),
        ("ld.param.b32 %r0, [out+8];", Fault::IllegalAddress(8)),
        (
            ".local .b32 l; st.local.b32 [l+4], 0;",
            Fault::IllegalAddress(4),
        ),
    ] {
        assert_eq!(Gpu::default().eval(body, 1), Err(fault), "{body}");
    }
}

#[test]
fn threads_at_different_barriers_are_an_error_and_no_hang() {
    let body = "setp.eq.u32 %p0, %tid.x, 0; @%p0 bar.sync 0; @!%p0 bar.warp.sync 3;";
    let fault = Gpu::new([1; 3], [2, 1, 1]).eval(body, 0).unwrap_err();
    assert!(fault.to_string().contains("different barriers"), "{fault}");
}

#[test]
fn launch_that_does_not_fit_the_kernel_is_refused() {
    let kernel = COMMON
        .kernels()
        .iter()
        .find(|kernel| kernel.name() == "count")
        .unwrap();
    let good = Launch {
        grid: [1; 3],
        block: [1; 3],
        cluster: [1; 3],
        dynamic_shared_bytes: 0,
        params: &[0; 16],
        globals: &[0; 3],
    };
    assert_eq!(kernel.run(&good, &mut Gpu::default()), Ok(()));
    for bad in [
        Launch {
            grid: [1, 0, 1],
            ..good
        },
        Launch {
            block: [u32::MAX; 3],
            ..good
        },
        Launch {
            cluster: [2, 1, 1],
            ..good
        },
        Launch {
            dynamic_shared_bytes: usize::MAX,
            ..good
        },
        Launch {
            params: &[0; 15],
            ..good
        },
        Launch {
            globals: &[],
            ..good
        },
    ] {
        assert!(
            matches!(
                kernel.run(&bad, &mut Gpu::default()),
                Err(Fault::InvalidLaunch(_))
            ),
            "{bad:?}"
        );
    }
}
