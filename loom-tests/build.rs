//! Switches `src/sync` to loom for this package alone, so that no `RUSTFLAGS` are needed.

fn main() {
    println!("cargo::rustc-cfg=tickwheel_loom");
    println!("cargo::rerun-if-changed=build.rs");
}
