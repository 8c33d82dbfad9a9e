//! Makes each page the documentation of an empty module, so that a new page is tested without being listed.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = vec![Path::new("../../README.md").to_owned()];
    for entry in fs::read_dir("../../docs")? {
        pages.push(entry?.path());
    }
    let mut modules = String::new();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {page:?})");
        modules += &format!("#[doc = include_str!({path})]\nmod {name} {{}}\n");
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), modules)?)
}
