use super::{Kind, Scalar, Signatures};
use proptest::prelude::*;

fn spelled(symbol: &str) -> Option<String> {
    let signature = Signatures::default().get(symbol)?;
    let parameters = Vec::from_iter(signature.parameters.iter().map(ToString::to_string));
    Some(format!("{}({})", signature.name, parameters.join("; ")))
}

#[test]
fn a_mangled_name_spells_its_parameters() {
    for (symbol, expected) in [
        ("_Z4nonev", "none()"),
        (
            "_Z5saxpyPfPKffy",
            "saxpy(float*; const float*; float; unsigned long long)",
        ),
        (
            "_ZN2ns3addIdLi2EEEv4ViewIKT_XT0_EEPS2_",
            "ns::add<double, 2>(View<const double, 2>; double*)",
        ),
        (
            "_ZN12_GLOBAL__N_11kEPKPKfPFviE",
            "(anonymous namespace)::k(const float* const*; void (*)(int))",
        ),
    ] {
        assert_eq!(spelled(symbol).as_deref(), Some(expected));
    }
}

#[test]
fn a_name_that_spells_nothing_for_sure_has_no_signature() {
    for symbol in ["saxpy", "f", "_Z", "_Z5table", "_Z1kIJdiEEvDpPT_"] {
        assert_eq!(spelled(symbol), None, "{symbol}");
    }
}

#[test]
fn vectors_have_their_numbers_and_their_layouts() {
    let signature = Signatures::default()
        .get("_Z1k6float36uchar47__half27double4")
        .unwrap();
    let found = signature
        .parameters
        .into_iter()
        .map(|it| (it.kind, it.layout.unwrap().align));
    let expected = [
        (Scalar::F32, 3, 4),
        (Scalar::U8, 4, 4),
        (Scalar::F16, 2, 4),
        (Scalar::F64, 4, 16),
    ];
    assert!(found.eq(expected.map(|(of, len, align)| (Kind::Vector(of, len), align))));
}

/// Each of these would take hours if its time doubled with each part.
#[test]
fn a_symbol_that_nests_or_repeats_itself_is_given_up_on() {
    let doubling = String::from_iter((0..36).map(|last| {
        let last = char::from_digit(last, 36).unwrap().to_ascii_uppercase();
        format!("S_IS{last}_S{last}_E")
    }));
    assert_eq!(spelled(&format!("_Z1k1aIiE{doubling}")), None);
    for part in [
        "P", "1aI", "N1aI", "F", "Z1a", "1aIX", "DT", "1aIL_Z", "1aIXsr", "Ncv", "NcvT_I", "1aIJ",
        "A_", "1aIXcl", "DTcv",
    ] {
        for times in [20, 40, 10_000] {
            assert_eq!(spelled(&format!("_Z1k{}", part.repeat(times))), None);
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn no_symbol_has_more_parameters_than_letters(rest in "(P|K|f|i|I|E|N|S_|T_|1a|4View|Li2E|J|F|v|A3_){0,16}") {
        let found = Signatures::default().get(&format!("_Z1k{rest}"));
        prop_assert!(found.is_none_or(|it| it.parameters.len() <= rest.len()));
    }
}
