//! Sets `cfg(checker)` inside a user's model, which takes both a flag and a feature.

use std::env::var_os;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_set =
        |kind, name: &str| var_os(format!("CARGO_{kind}_{}", name.to_uppercase())).is_some();
    let Some(checker) = ["loom", "shuttle"].into_iter().find(|name| is_set("CFG", name)) else {
        return;
    };
    if is_set("FEATURE", checker) {
        println!("cargo::rustc-cfg=checker");
        println!("cargo::rustc-cfg=checker=\"{checker}\"");
    } else {
        // The checker cannot see real locks, so a model that used them could pass by mistake.
        println!(
            "cargo::error=`--cfg {checker}` needs breakstep's feature `{checker}`. Add it where \
             your Cargo.toml names breakstep: breakstep = {{ ..., features = [\"{checker}\"] }}"
        );
    }
}
