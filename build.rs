//! Links an optimised Linux build with `text-order.ld`, which lowers a manager's RSS by a third.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=text-order.ld");
    let has = |variable: &str, part: &str| env::var(variable).is_ok_and(|value| value.contains(part));
    // Whoever sets other flags than those in .cargo/config.toml may also use a linker that reads no scripts.
    let has_our_flags =
        env::var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags == "-Csymbol-mangling-version=v0");
    if has_our_flags && has("PROFILE", "release") && has("TARGET", "linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-T{}/text-order.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
