//! `bindings <module.wasm> <folder>` writes the JavaScript that Node.js needs to load it.

fn main() -> anyhow::Result<()> {
    let [_, module, folder] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: bindings <module.wasm> <folder>");
    };
    wasm_bindgen_cli_support::Bindgen::new().input_path(module).nodejs(true)?.generate(folder)
}
