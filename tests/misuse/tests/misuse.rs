//! What the types must not allow. After a change to a message, review the result of
//! `TRYBUILD=overwrite cargo test -p cuda-safe-misuse`.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
