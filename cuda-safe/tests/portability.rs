//! `c_char` is signed on x86 and unsigned on Arm, so code that met it in our API would build on one.

use std::fs;
use std::path::Path;

/// Returns the text of each public item under `path`, up to its body.
fn public_signatures(path: &Path) -> Vec<String> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|entry| public_signatures(&entry.unwrap().path()))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let signature = |rest: &str| rest.split('{').next().map(str::to_owned);
    source.split("pub ").skip(1).filter_map(signature).collect()
}

#[test]
fn no_public_signature_has_a_c_char() {
    let signatures = public_signatures(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(
        signatures
            .iter()
            .any(|signature| signature.starts_with("fn uuid"))
    );
    for signature in signatures {
        assert!(
            !signature.contains("c_char") && !signature.contains("CUuuid"),
            "pub {signature}"
        );
    }
}
