//! The ABI check: a C program built against the real header and a Rust program built against the
//! bindings print the same facts, and must agree on every one.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::generator::api::{Api, Record, SymbolName, Typed};
use super::generator::{clang, header::Header};
use crate::fetch;
use crate::workspace::{output, root};

/// A number that both languages can work out, with the expression for it in each.
struct Fact {
    label: String,
    c: String,
    rust: String,
}

/// Generates bindings from a release's header, and compares them with the C compiler's view of it.
pub fn check(release: &str) -> Result<()> {
    let (header, api) = super::describe(&fetch::headers(release)?)?;
    ensure!(
        api.release.to_string() == release,
        "the header is of CUDA {}",
        api.release
    );
    let wrong = mismatches(&header, &api, &api.to_string())?;
    ensure!(
        wrong.is_empty(),
        "C and Rust disagree:\n{}",
        wrong.join("\n")
    );
    Ok(())
}

/// Shows that the check can fail, by giving it bindings with a wrong field and a wrong value.
pub fn check_finds_mistakes(release: &str) -> Result<()> {
    let (header, api) = super::describe(&fetch::headers(release)?)?;
    let code = api
        .to_string()
        .replace("    srcPitch: usize,", "    srcPitch: u32,")
        .replace("CUDA_ERROR_NOT_READY = 600", "CUDA_ERROR_NOT_READY = 601");
    let wrong = mismatches(&header, &api, &code)?.join("\n");
    for name in ["CUDA_MEMCPY3D_st.srcPitch", "CUDA_ERROR_NOT_READY"] {
        ensure!(wrong.contains(name), "the mistake in {name} went unnoticed");
    }
    Ok(())
}

fn mismatches(header: &Header, api: &Api, bindings: &str) -> Result<Vec<String>> {
    let mut facts = value_facts(api);
    for record in &api.records {
        let is_nested = api.records.iter().any(|outer| {
            outer
                .fields
                .iter()
                .any(|field| declares(outer, field, record))
        });
        if !record.fields.is_empty() && !is_nested {
            let c_type = c_type(header, record);
            layout_facts(&mut facts, &c_type, &record.name);
            field_facts(&mut facts, api, (&c_type, &record.name), ("", ""), record);
        }
    }
    let folder = tempfile::tempdir()?;
    let from_c = run_c(folder.path(), header, api, &facts)?;
    let from_rust = run_rust(folder.path(), bindings, &facts)?;
    for printed in [&from_c, &from_rust] {
        ensure!(
            printed.lines().count() == facts.len(),
            "a program left out some facts"
        );
    }
    Ok((facts.iter().zip(from_c.lines().zip(from_rust.lines())))
        .filter(|(_, (c, rust))| c != rust)
        .map(|(fact, (c, rust))| format!("{}: {c} in C, {rust} in Rust", fact.label))
        .collect())
}

fn value_facts(api: &Api) -> Vec<Fact> {
    let mut facts = Vec::new();
    let mut add = |name: &str, c: String, rust: String| {
        facts.push(Fact {
            label: name.into(),
            c,
            rust,
        })
    };
    for item in &api.enums {
        for (name, _) in &item.values {
            add(
                name,
                format!("(unsigned){name}"),
                format!("{}::{name}.0", item.name),
            );
        }
    }
    for constant in &api.constants {
        let is_enum = api.enums.iter().any(|item| item.name == constant.ty);
        let field = if is_enum { ".0" } else { "" };
        add(
            &constant.name,
            constant.name.clone(),
            format!("{}{field}", constant.name),
        );
    }
    // Sizes show an enum that is not 32 bits wide, and a typedef of the wrong integer.
    let enums = api
        .enums
        .iter()
        .map(|item| &item.name)
        .filter(|name| api.aliases.iter().any(|alias| alias.ty == **name));
    let aliases = api
        .aliases
        .iter()
        .filter(|alias| !api.enums.iter().any(|item| item.name == alias.ty));
    for name in enums.chain(aliases.map(|alias| &alias.name)) {
        layout_facts(&mut facts, name, name);
    }
    facts
}

/// Whether this field of `outer` declares `inner` in place. bindgen makes up the name of such a
/// type, so C reaches it only through the field.
fn declares(outer: &Record, field: &Typed, inner: &Record) -> bool {
    field.ty == inner.name && inner.name.starts_with(&outer.name)
}

/// A record's name is its tag or, if it has none, its typedef.
fn c_type(header: &Header, record: &Record) -> String {
    let keyword = if record.is_union { "union" } else { "struct" };
    let is_defined_by_tag = header.text.match_indices(&record.name).any(|(at, name)| {
        header.text[..at].trim_end().ends_with(keyword)
            && header.text[at + name.len()..].trim_start().starts_with('{')
    });
    match is_defined_by_tag {
        true => format!("{keyword} {}", record.name),
        false => record.name.clone(),
    }
}

fn layout_facts(facts: &mut Vec<Fact>, c_type: &str, rust_type: &str) {
    for (what, operator) in [("size", "sizeof"), ("align", "_Alignof")] {
        facts.push(Fact {
            label: format!("{what} of {rust_type}"),
            c: format!("{operator}({c_type})"),
            rust: format!("{what}_of::<{rust_type}>()"),
        });
    }
}

/// Adds the offset and size of each field of `record`, which lies at `path` in the type `outer`.
/// Each pair holds the C form and then the Rust form.
fn field_facts(
    facts: &mut Vec<Fact>,
    api: &Api,
    outer: (&str, &str),
    path: (&str, &str),
    record: &Record,
) {
    let (c_type, rust_type) = outer;
    for field in &record.fields {
        let rust_path = format!("{}{}", path.1, field.name);
        let inner = api
            .records
            .iter()
            .find(|inner| declares(record, field, inner));
        let mut c_prefix = path.0.to_owned();
        // C lifts the members of an anonymous union into the struct around it.
        if !field.name.starts_with("__bindgen_anon") {
            // bindgen adds an underscore to a name that is a keyword in Rust.
            let c_name = (field.name.strip_suffix('_'))
                .filter(|name| syn::parse_str::<syn::Ident>(name).is_err())
                .unwrap_or(&field.name);
            let c_path = format!("{}{c_name}", path.0);
            facts.push(Fact {
                label: format!("offset of {rust_type}.{rust_path}"),
                c: format!("offsetof({c_type}, {c_path})"),
                rust: format!("offset_of!({rust_type}, {rust_path})"),
            });
            facts.push(Fact {
                label: format!("size of {rust_type}.{rust_path}"),
                c: format!("sizeof((({c_type} *)0)->{c_path})"),
                rust: format!("field_size!({rust_type}, {rust_path})"),
            });
            if let Some(inner) = inner {
                layout_facts(
                    facts,
                    &format!("__typeof__((({c_type} *)0)->{c_path})"),
                    &inner.name,
                );
            }
            c_prefix = c_path + ".";
        }
        if let Some(inner) = inner {
            field_facts(facts, api, outer, (&c_prefix, &(rust_path + ".")), inner);
        }
    }
}

fn run_c(folder: &Path, header: &Header, api: &Api, facts: &[Fact]) -> Result<String> {
    let mut source =
        String::from("#include <stddef.h>\n#include <stdio.h>\n#include <cudaTypedefs.h>\n");
    // A function given the wrong release gets another form's typedef, which shows in its type.
    for function in &api.functions {
        let (name, since) = (&function.name, function.since.0);
        let parts @ SymbolName { base, suffix, .. } = SymbolName::split(name);
        if header.releases_of(&parts).is_empty() {
            continue;
        }
        writeln!(source, "#undef {name}")?;
        writeln!(
            source,
            "_Static_assert(__builtin_types_compatible_p(__typeof__(&{name}), PFN_{base}_v{since}{suffix}), \
             \"{name} does not have the signature of its release\");"
        )?;
    }
    source.push_str("int main(void) {\n");
    for fact in facts {
        writeln!(source, "printf(\"%lld\\n\", (long long)({}));", fact.c)?;
    }
    source.push_str("}\n");
    fs::write(folder.join("abi.c"), source)?;

    let mut compiler = cc::Build::new()
        .cargo_metadata(false)
        .host(&host()?)
        .target(&host()?)
        .opt_level(0)
        .debug(false)
        .warnings(false)
        .std("c11")
        .includes(std::path::absolute(&header.path)?.parent())
        .try_get_compiler()?
        .to_command();
    compiler.args(clang::DEFINES.map(|name| format!("-D{name}")));
    output(compiler.args(["abi.c", "-o", "abi-c"]).current_dir(folder))?;
    output(&mut Command::new(folder.join("abi-c")))
}

fn run_rust(folder: &Path, bindings: &str, facts: &[Fact]) -> Result<String> {
    let mut source = fs::read_to_string(root().join("cuda-sys/src/macros/types.rs"))?;
    source.push_str(RUST_PRELUDE);
    source.push_str(bindings);
    source.push_str("fn main() { for fact in [\n");
    for fact in facts {
        writeln!(source, "{} as i64,", fact.rust)?;
    }
    source.push_str("] { println!(\"{fact}\") } }\n");
    fs::write(folder.join("abi.rs"), source)?;

    let options = [
        "--edition=2024",
        "--cap-lints=allow",
        "-Cdebug-assertions=off",
        "-o",
    ];
    output(
        rustc()
            .args(options)
            .args(["abi-rust", "abi.rs"].map(|name| folder.join(name))),
    )?;
    output(&mut Command::new(folder.join("abi-rust")))
}

const RUST_PRELUDE: &str = "
use std::{ffi::*, mem::offset_of, ptr::without_provenance_mut};
macro_rules! functions { ($($ignored:tt)*) => {} }
const fn pointee_size<T>(_: *const T) -> usize { size_of::<T>() }
macro_rules! field_size { ($ty:ty, $($path:tt)*) => {
    const { unsafe { let value: $ty = std::mem::zeroed(); pointee_size(&raw const value.$($path)*) } }
} }
";

fn rustc() -> Command {
    let mut command = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    command.current_dir(root());
    command
}

fn host() -> Result<String> {
    Ok(output(rustc().args(["--print", "host-tuple"]))?
        .trim()
        .to_owned())
}
